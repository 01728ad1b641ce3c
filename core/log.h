#pragma once

#include <string_view>

#include "core/format.h"
#include "minirt/log.h"

namespace minirt {

bool log_enabled(LogLevel level);
void write_log(LogLevel level, std::string_view message);

template <typename... Args>
void log_message(LogLevel level, fmt::format_string<const Args&...> pattern,
                 const Args&... arguments) {
  if (log_enabled(level)) write_log(level, minirt::format(pattern, arguments...));
}

}  // namespace minirt
