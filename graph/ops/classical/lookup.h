#pragma once

#include <initializer_list>
#include <string_view>

#include "graph/operator.h"

namespace minirt {

/// For each element of its first input, the entry of its second at the element's place among the
/// attribute `keys`. One that is not there gets the entry after those, and is an error without it.
constexpr std::string_view kLookupOp = "minirt::Lookup";

/// The elements of the first of these attributes that is present, whatever its kind, as a vector.
/// No tensor if none is.
Tensor attribute_vector(const Attributes& attributes,
                        std::initializer_list<std::string_view> names);

}  // namespace minirt
