#include "optimizer/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "core/dtype.h"

namespace minirt {
namespace {

struct Magnitudes {
  /// Zeros aside. Infinite if there is nothing else.
  double least;
  /// NaN if any is.
  double greatest;
};

/// Compared as integers, magnitudes keep their order, and NaN is the greatest.
template <typename Bits, typename Float>
Magnitudes magnitudes_of(std::span<const Float> numbers) {
  constexpr Bits kAllButSign = std::numeric_limits<Bits>::max() / 2;
  Bits below_least = std::bit_cast<Bits>(std::numeric_limits<Float>::infinity()) - 1;
  Bits greatest = 0;
  for (const Float number : numbers) {
    const Bits size = std::bit_cast<Bits>(number) & kAllButSign;
    below_least = std::min<Bits>(below_least, size - 1);  // A zero wraps around.
    greatest = std::max(greatest, size);
  }
  return {std::bit_cast<Float>(below_least + 1), std::bit_cast<Float>(greatest)};
}

Magnitudes magnitudes_of(const Value* constant) {
  const Tensor wide = constant->constant().cast(compute_type(constant->type.dtype));
  return wide.dtype() == DType::Float64 ? magnitudes_of<std::uint64_t>(wide.data<double>())
                                        : magnitudes_of<std::uint32_t>(wide.data<float>());
}

/// Of float32 or float64.
Magnitudes normal_range(DType dtype) {
  if (dtype == DType::Float64)
    return {std::numeric_limits<double>::min(), std::numeric_limits<double>::max()};
  return {std::numeric_limits<float>::min(), std::numeric_limits<float>::max()};
}

bool are_floats_of_one_type(const Value* left, const Value* right) {
  return is_floating(left->type.dtype) && left->type.dtype == right->type.dtype;
}

bool holds_only(const Value* constant, float number) {
  const Tensor wide = constant->constant().cast(DType::Float32);
  return std::ranges::count(wide.data<float>(), number) == wide.size();
}

}  // namespace

bool is_finite(const Value* constant) {
  return is_floating(constant->type.dtype) && std::isfinite(magnitudes_of(constant).greatest);
}

bool can_scale(const Value* constant, const Value* factor) {
  const DType dtype = constant->type.dtype;
  if (!are_floats_of_one_type(constant, factor)) return false;
  if (compute_type(dtype) != dtype) return holds_only(constant, 1) && is_finite(factor);
  const Magnitudes left = magnitudes_of(constant);
  const Magnitudes right = magnitudes_of(factor);
  const Magnitudes range = normal_range(dtype);
  return left.least * right.least >= range.least &&
         left.greatest * right.greatest <= range.greatest;
}

bool can_shift(const Value* constant, const Value* addend) {
  const DType dtype = constant->type.dtype;
  if (!are_floats_of_one_type(constant, addend)) return false;
  if (compute_type(dtype) != dtype) return holds_only(constant, 0);
  return magnitudes_of(constant).greatest + magnitudes_of(addend).greatest <=
         normal_range(dtype).greatest;
}

}  // namespace minirt
