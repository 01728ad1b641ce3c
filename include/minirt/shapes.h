#pragma once

// The types and shapes of a model's outputs, before it runs.

#include <map>
#include <string>
#include <vector>

#include "minirt/export.h"
#include "minirt/model.h"

namespace minirt {

/// As Model::outputs, with the extents that a run on these inputs would give. It computes nothing
/// but small values that shapes depend on. An extent stays open if only running would tell, as
/// with NonZero. Inputs that do not fit the model are refused.
MINIRT_API std::vector<ValueInfo> infer_outputs(const Model& model, const TensorMap& inputs);

/// Likewise from the inputs' shapes alone. An input that is left out has its declared shape.
MINIRT_API std::vector<ValueInfo> infer_outputs_from_shapes(
    const Model& model, const std::map<std::string, Shape>& shapes);

}  // namespace minirt
