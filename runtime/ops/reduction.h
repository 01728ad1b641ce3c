#pragma once

#include <vector>

#include "runtime/bind/binder.h"

namespace minirt {

/// The p-norm over some axes.
View lp_norm(Binder& binder, const View& x, std::int64_t p, const std::vector<bool>& reduced);

}  // namespace minirt
