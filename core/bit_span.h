#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace minirt {

/// The binary places that some finite floats use between them, from the highest to the lowest.
class BitSpan {
 public:
  void add(float number) {
    constexpr std::uint32_t kFraction = (1U << 23) - 1;
    const float size = std::abs(number);
    if (size == 0) return;
    const auto bits = std::bit_cast<std::uint32_t>(size);
    const float rest = (bits & kFraction) == 0 ? 0 : std::bit_cast<float>(bits & (bits - 1));
    greatest_ = std::max(greatest_, size);
    grain_ = std::min(grain_, size - rest);
  }

  /// Whether they fit in half of a float's 24 places, as masks and small integers do. For a sum of
  /// products to be exact, one of its two sides must.
  bool is_short() const { return greatest_ / 4096 < grain_; }

 private:
  float greatest_ = 0;
  float grain_ = std::numeric_limits<float>::infinity();
};

}  // namespace minirt
