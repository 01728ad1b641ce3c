#pragma once

#include "core/function_ref.h"
#include "graph/model_graph.h"
#include "minirt/inspect.h"
#include "optimizer/optimizer.h"

namespace minirt {

/// As verify_rewrites, for any set of rules. `import` gives the model anew each time.
Verification verify(FunctionRef<ModelGraph()> import, const TensorMap& inputs,
                    const LoadOptions& options, const OptimizerOptions& rules, Tolerance tolerance);

}  // namespace minirt
