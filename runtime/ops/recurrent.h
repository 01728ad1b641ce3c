#pragma once

#include "runtime/ops/table.h"

namespace minirt {

/// The one loop that has a kernel of its own.
void implement_recurrence(ImplementationTable& table);

}  // namespace minirt
