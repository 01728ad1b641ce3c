#pragma once

#include <functional>
#include <stop_token>

namespace minirt::python {

/// Calls `work` without the GIL. Its token is stopped by `cancellation`, which may be null, and by
/// Ctrl-C wherever that would end Python code; KeyboardInterrupt then takes the place of the error.
void call_unlocked(const std::stop_source* cancellation,
                   const std::function<void(std::stop_token)>& work);

}  // namespace minirt::python
