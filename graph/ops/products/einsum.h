#pragma once

#include <vector>

#include "graph/operator.h"

namespace minirt {

/// An Einsum with its ellipses written out. Each axis has a label, which indexes `extents`.
struct Contraction {
  std::vector<Extents> inputs;
  Extents output;
  Dims extents;
};

Contraction parse_einsum(const ShapeContext& context);

}  // namespace minirt
