#pragma once

#include <initializer_list>
#include <string_view>

#include "graph/operator.h"

namespace minirt {

/// The place of each element among the attribute `keys`. One that is not there gets their number,
/// or is an error if `is_strict` is set.
constexpr std::string_view kLookupOp = "minirt::Lookup";

/// The elements of the first of these attributes that is present, whatever its kind, as a vector.
/// No tensor if none is.
Tensor attribute_vector(const Attributes& attributes,
                        std::initializer_list<std::string_view> names);

}  // namespace minirt
