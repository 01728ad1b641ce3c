#pragma once

#include <initializer_list>
#include <string_view>

#include "graph/operator.h"

namespace minirt {

/// For each element of its first input, the entry of its second at the element's place among the
/// attribute `keys`. One that is not there gets the entry after those.
constexpr std::string_view kLookupOp = "minirt::Lookup";

/// For each element, a row of float32 with a 1 at that place. One that is not there gets only
/// zeros, or is an error if `is_strict` is set.
constexpr std::string_view kOneHotLookupOp = "minirt::OneHotLookup";

/// The elements of the first of these attributes that is present, whatever its kind, as a vector.
/// No tensor if none is.
Tensor attribute_vector(const Attributes& attributes,
                        std::initializer_list<std::string_view> names);

}  // namespace minirt
