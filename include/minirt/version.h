#pragma once

#include <string_view>

#include "minirt/export.h"

namespace minirt {

/// The version of the library in use, such as "0.1.0".
MINIRT_API std::string_view version() noexcept;

}  // namespace minirt
