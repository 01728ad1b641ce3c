#pragma once

// What each elementwise operator does to one element, for the CPU and the GPU alike. Vector code
// may replace these, and is tested against them. Unused operands are ignored.

#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "core/map_program.h"

#ifdef __CUDACC__
#define MINIRT_ANY_DEVICE __host__ __device__
#else
#define MINIRT_ANY_DEVICE
#endif

namespace minirt::scalar {

/// NaN if either is.
template <typename T>
MINIRT_ANY_DEVICE T maximum(T x, T y) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(y)) return y;
  }
  return y > x ? y : x;
}

template <typename T>
MINIRT_ANY_DEVICE T minimum(T x, T y) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(y)) return y;
  }
  return y < x ? y : x;
}

template <typename T>
MINIRT_ANY_DEVICE T clip(T x, T low, T high) {
  return minimum(maximum(x, low), high);
}

template <typename T>
MINIRT_ANY_DEVICE T sigmoid(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <typename T>
MINIRT_ANY_DEVICE T softplus(T x) {
  return maximum(x, T{0}) + std::log1p(std::exp(-std::abs(x)));
}

template <typename T>
MINIRT_ANY_DEVICE T gelu_tanh(T x) {
  constexpr auto kSlope = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * sigmoid(kSlope * x * (1 + static_cast<T>(0.044715) * x * x));
}

/// Gives a remainder the divisor's sign.
template <typename T>
MINIRT_ANY_DEVICE T with_sign_of_divisor(T remainder, T divisor) {
  if constexpr (std::is_floating_point_v<T>) {
    if (remainder == 0) return std::copysign(remainder, divisor);
  }
  if constexpr (std::is_signed_v<T>) {
    if (remainder != 0 && (remainder < 0) != (divisor < 0)) return remainder + divisor;
  }
  return remainder;
}

template <typename T>
MINIRT_ANY_DEVICE T map_float(MapOp op, T x, T y, T z, T alpha, T beta) {
  constexpr T kZero = 0;
  constexpr T kOne = 1;
  switch (op) {
    case MapOp::Abs: return std::abs(x);
    case MapOp::Neg: return -x;
    case MapOp::Sign: return x == 0 || std::isnan(x) ? x : std::copysign(kOne, x);
    case MapOp::Reciprocal: return 1 / x;
    case MapOp::Sqrt: return std::sqrt(x);
    case MapOp::Floor: return std::floor(x);
    case MapOp::Ceil: return std::ceil(x);
    case MapOp::Round: return std::rint(x);
    case MapOp::Exp: return std::exp(x);
    case MapOp::Expm1: return std::expm1(x);
    case MapOp::Log: return std::log(x);
    case MapOp::Log1p: return std::log1p(x);
    case MapOp::Erf: return std::erf(x);
    case MapOp::Sin: return std::sin(x);
    case MapOp::Cos: return std::cos(x);
    case MapOp::Tan: return std::tan(x);
    case MapOp::Asin: return std::asin(x);
    case MapOp::Acos: return std::acos(x);
    case MapOp::Atan: return std::atan(x);
    case MapOp::Sinh: return std::sinh(x);
    case MapOp::Cosh: return std::cosh(x);
    case MapOp::Tanh: return std::tanh(x);
    case MapOp::Asinh: return std::asinh(x);
    case MapOp::Acosh: return std::acosh(x);
    case MapOp::Atanh: return std::atanh(x);
    case MapOp::Relu: return maximum(x, kZero);
    case MapOp::LeakyRelu: return x < 0 ? alpha * x : x;
    case MapOp::ThresholdedRelu: return x > alpha ? x : 0;
    case MapOp::Elu: return x < 0 ? alpha * std::expm1(x) : x;
    case MapOp::Celu: return x < 0 ? alpha * std::expm1(x / alpha) : x;
    case MapOp::Selu: return beta * (x < 0 ? alpha * std::expm1(x) : x);
    case MapOp::Shrink:
      if (x < -beta) return x + alpha;
      return x > beta ? x - alpha : 0;
    case MapOp::Sigmoid: return sigmoid(x);
    case MapOp::HardSigmoid: return clip(alpha * x + beta, kZero, kOne);
    case MapOp::HardSwish: return x * clip((x + 3) * (kOne / 6), kZero, kOne);
    case MapOp::Swish: return x * sigmoid(alpha * x);
    case MapOp::Softplus: return softplus(x);
    case MapOp::Softsign: return std::isinf(x) ? std::copysign(kOne, x) : x / (1 + std::abs(x));
    case MapOp::Mish: return x * std::tanh(softplus(x));
    case MapOp::Gelu: return x * (std::erfc(x * (-std::numbers::sqrt2_v<T> / 2)) / 2);
    case MapOp::GeluTanh: return gelu_tanh(x);
    case MapOp::Add: return x + y;
    case MapOp::Sub: return x - y;
    case MapOp::Mul: return x * y;
    case MapOp::Div: return x / y;
    case MapOp::Min: return minimum(x, y);
    case MapOp::Max: return maximum(x, y);
    case MapOp::PRelu: return x < 0 ? x * y : x;
    case MapOp::Pow: return std::pow(x, y);
    case MapOp::Mod: return with_sign_of_divisor(std::fmod(x, y), y);
    case MapOp::FMod: return std::fmod(x, y);
    case MapOp::Clip: return clip(x, y, z);
    default: return x;  // lower_map lets no other operator through.
  }
}

/// True if there is no result, which the caller must report. A negative power is a division too.
template <typename T>
MINIRT_ANY_DEVICE bool divides_by_zero(MapOp op, T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if constexpr (std::is_signed_v<T>) {
      if (op == MapOp::Pow) return x == 0 && y < 0;
    }
    return y == 0 && (op == MapOp::Div || op == MapOp::Mod || op == MapOp::FMod);
  } else {
    return false;
  }
}

/// A negative exponent truncates toward zero.
template <typename T>
MINIRT_ANY_DEVICE T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  std::uint64_t result = 1;
  auto factor = static_cast<std::uint64_t>(base);
  for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result *= factor;
    factor *= factor;
  }
  return static_cast<T>(result);
}

/// Also for bool, as uint8_t. Where it divides by zero, it gives 0 and does not trap.
template <typename T>
MINIRT_ANY_DEVICE T map_integer(MapOp op, T x, T y, T z) {
  // Unsigned arithmetic wraps around, where signed would be undefined.
  const auto a = static_cast<std::uint64_t>(x);
  const auto b = static_cast<std::uint64_t>(y);
  const bool is_negative = std::is_signed_v<T> && static_cast<std::int64_t>(a) < 0;
  const bool by_minus_one = std::is_signed_v<T> && static_cast<std::int64_t>(b) == -1;
  constexpr std::uint64_t kBits = 8 * sizeof(T);
  switch (op) {
    case MapOp::Abs: return is_negative ? 0 - a : a;
    case MapOp::Neg: return 0 - a;
    case MapOp::Sign: return is_negative ? -1 : x != 0;
    case MapOp::Relu: return is_negative ? 0 : x;
    case MapOp::Not: return x == 0;
    case MapOp::BitwiseNot: return ~a;
    case MapOp::Add: return a + b;
    case MapOp::Sub: return a - b;
    case MapOp::Mul: return a * b;
    case MapOp::Div:
      if (by_minus_one) return 0 - a;
      return y == 0 ? 0 : x / y;
    case MapOp::Min: return minimum(x, y);
    case MapOp::Max: return maximum(x, y);
    case MapOp::PRelu: return is_negative ? a * b : a;
    case MapOp::Pow: return integer_power(x, y);
    case MapOp::Mod: return y == 0 || by_minus_one ? 0 : with_sign_of_divisor<T>(x % y, y);
    case MapOp::FMod: return y == 0 || by_minus_one ? 0 : x % y;
    case MapOp::And:
    case MapOp::BitwiseAnd: return a & b;
    case MapOp::Or:
    case MapOp::BitwiseOr: return a | b;
    case MapOp::Xor:
    case MapOp::BitwiseXor: return a ^ b;
    case MapOp::ShiftLeft: return b < kBits ? a << b : 0;
    case MapOp::ShiftRight: return b < kBits ? x >> b : -static_cast<int>(is_negative);
    case MapOp::Clip: return clip(x, y, z);
    default: return x;  // lower_map lets no other operator through.
  }
}

/// Any operator whose operands and result have one type.
template <typename T>
MINIRT_ANY_DEVICE T map(MapOp op, T x, T y, T z, float alpha, float beta) {
  if constexpr (std::is_floating_point_v<T>) {
    return map_float<T>(op, x, y, z, alpha, beta);
  } else {
    return map_integer(op, x, y, z);
  }
}

/// Any operator that returns bool.
template <typename T>
MINIRT_ANY_DEVICE bool test(MapOp op, T x, T y, float alpha, float beta) {
  if constexpr (std::is_floating_point_v<T>) {
    if (op == MapOp::IsNaN) return std::isnan(x);
    if (op == MapOp::IsInf) return std::isinf(x) && (x < 0 ? alpha : beta) != 0;
  }
  switch (op) {
    case MapOp::Equal: return x == y;
    case MapOp::Less: return x < y;
    case MapOp::LessOrEqual: return x <= y;
    case MapOp::Greater: return x > y;
    case MapOp::GreaterOrEqual: return x >= y;
    default: return false;
  }
}

}  // namespace minirt::scalar
