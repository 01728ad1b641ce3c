#include "core/float_mode.h"

#include <cfenv>

namespace minirt::os {
namespace {

#if defined(__x86_64__)
constexpr std::size_t kPlainMode = 0x1f80;  // MXCSR: all traps masked.
constexpr std::size_t kFlushBits = 0x8040;  // FTZ and DAZ.

std::size_t exchange_float_mode(std::size_t mode) {
  const unsigned before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode);
  return before;
}
#elif defined(__aarch64__)
constexpr std::size_t kPlainMode = 0;
constexpr std::size_t kFlushBits = 1 << 24;  // FPCR: FZ.

std::size_t exchange_float_mode(std::size_t mode) {
  std::size_t before = 0;
  asm volatile("mrs %0, fpcr\n msr fpcr, %1" : "=&r"(before) : "r"(mode));
  return before;
}
#endif

}  // namespace

FloatModeScope::FloatModeScope(bool flush_denormals)
    : outer_(exchange_float_mode(kPlainMode | (flush_denormals ? kFlushBits : 0))) {}

FloatModeScope::~FloatModeScope() {
  exchange_float_mode(outer_);
}

PlainNumbersScope::PlainNumbersScope() : outer_rounding_(std::fegetround()) {
  static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
  outer_locale_ = uselocale(plain);
  std::fesetround(FE_TONEAREST);
}

PlainNumbersScope::~PlainNumbersScope() {
  std::fesetround(outer_rounding_);
  uselocale(outer_locale_);
}

}  // namespace minirt::os
