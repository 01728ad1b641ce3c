#pragma once

// How this thread computes and reads floating-point numbers, which the host may have changed.

#include <clocale>
#include <cstddef>

namespace minirt::os {

/// Rounds to nearest and masks floating-point traps, until the scope ends. Denormals, which some
/// processors are very slow on, may be read and written as zero.
class FloatModeScope {
 public:
  explicit FloatModeScope(bool flush_denormals = false);
  ~FloatModeScope();
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  std::size_t outer_;
};

/// Makes the C library read numbers on this thread as it does by default, whatever locale and
/// rounding the host has set, until the scope ends. ONNX's text parser depends on that.
class PlainNumbersScope {
 public:
  PlainNumbersScope();
  ~PlainNumbersScope();
  PlainNumbersScope(const PlainNumbersScope&) = delete;
  PlainNumbersScope& operator=(const PlainNumbersScope&) = delete;

 private:
  locale_t outer_locale_;
  int outer_rounding_;
};

}  // namespace minirt::os
