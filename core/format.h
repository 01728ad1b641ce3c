#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>

#include "minirt/dtype.h"
#include "minirt/error.h"

template <>
struct fmt::formatter<minirt::DType> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(minirt::DType dtype, format_context& context) {
    auto out = context.out();
    for (const char letter : minirt::dtype_name(dtype)) *out++ = letter;
    return out;
  }
};

namespace minirt {

// fmt's formatting code is compiled once, behind these functions.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);
[[noreturn]] void fail_with_arguments(ErrorKind kind, fmt::string_view pattern,
                                      fmt::format_args arguments);

template <typename... Args>
std::string format(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern.get(), fmt::make_format_args(arguments...));
}

/// Throws an Error, whose message is safe to print whatever names it quotes.
template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  fail_with_arguments(kind, pattern.get(), fmt::make_format_args(arguments...));
}

/// The items' texts, with a separator between them.
template <typename Range, typename ToText>
std::string join(const Range& items, std::string_view separator, ToText to_text) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += before;
    text += to_text(item);
    before = separator;
  }
  return text;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return minirt::format("{}", item); });
}

/// A size such as "1.5 MiB".
std::string bytes_text(double bytes);

}  // namespace minirt
