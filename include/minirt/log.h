#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "minirt/export.h"

namespace minirt {

enum class LogLevel { Debug, Info, Warning };

using LogCallback = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the library's messages at `level` and above to the callback, one at a time. The library
/// is silent by default, and again after a call with an empty callback.
MINIRT_API void set_log_callback(LogCallback callback, LogLevel level = LogLevel::Warning);

/// Text that is safe to show in a terminal: control characters and invalid UTF-8 become escapes
/// such as \x1b. Names from a model need this; those in error and log messages have had it.
MINIRT_API std::string printable(std::string_view text);

}  // namespace minirt
