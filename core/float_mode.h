#pragma once

// How this thread computes and reads floating-point numbers, which the host may have changed.

#include <clocale>
#include <cstddef>

namespace minirt::os {

/// Rounds to nearest, masks floating-point traps and flushes denormals, which can slow a kernel a
/// hundredfold, until the scope ends.
class FloatModeScope {
 public:
  FloatModeScope();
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
