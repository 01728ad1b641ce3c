#include "core/format.h"

#include <fmt/format.h>

#include <array>

#include "core/guard.h"
#include "minirt/log.h"
#include "minirt/tensor.h"

namespace minirt {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void fail_with_arguments(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments) try {
  throw Error(kind, printable(fmt::vformat(pattern, arguments)));
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

std::string printable(std::string_view text) try {
  // fmt's debug format escapes just what we want, and also quotes and backslashes. Those stay as
  // they are, so that text which is already printable comes back unchanged.
  std::string result;
  while (true) {
    const std::size_t kept = text.find_first_of("\"\\");
    const std::string quoted = fmt::format("{:?}", text.substr(0, kept));
    result.append(quoted, 1, quoted.size() - 2);
    if (kept == std::string_view::npos) return result;
    result += text[kept];
    text.remove_prefix(kept + 1);
  }
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

std::string bytes_text(double bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  while (bytes >= 1024 && unit + 1 < kUnits.size()) {
    bytes /= 1024;
    ++unit;
  }
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string shape_text(std::span<const std::int64_t> shape) try {
  return "(" + join(shape, ",") + ")";
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

}  // namespace minirt
