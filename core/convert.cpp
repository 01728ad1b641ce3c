#include "core/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "core/dtype.h"
#include "core/limits.h"

namespace minirt {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// For a normal result. Many times quicker than std::ldexp.
double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// A sign bit above an exponent and a mantissa. Codes are given without the sign.
struct SmallFloat {
  int bits;
  int mantissa_bits;
  int bias;
  std::uint32_t largest;
  std::optional<std::uint32_t> infinity;
  /// Equal to the sign bit in the formats that spend negative zero on NaN.
  std::uint32_t nan;
  bool can_saturate;

  std::uint32_t sign_bit() const { return 1U << (bits - 1); }
  bool has_negative_zero() const { return nan != sign_bit() || bits < 8; }

  double decode(std::uint32_t code) const {
    const std::uint32_t magnitude = code & (sign_bit() - 1);
    const double sign = (code & sign_bit()) != 0 ? -1 : 1;
    if (code == sign_bit() && !has_negative_zero()) return kNaN;
    if (magnitude > largest) return magnitude == infinity ? sign * kInfinity : kNaN;
    // Subnormals share the exponent of the first normal numbers.
    const int exponent = std::max(static_cast<int>(magnitude >> mantissa_bits), 1);
    const std::uint32_t steps = magnitude - ((exponent - 1) << mantissa_bits);
    return sign * steps * two_to_the(exponent - bias - mantissa_bits);
  }

  std::uint32_t encode(double value, bool saturate) const {
    if (std::isnan(value)) return nan;
    const std::uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    double magnitude = kInfinity;
    if (std::isfinite(value)) {
      const auto biased = static_cast<int>(std::bit_cast<std::uint64_t>(std::abs(value)) >> 52);
      const int exponent = std::max(biased - 1023, 1 - bias);
      // A mantissa that rounds up to the next power of two carries into the exponent by itself.
      const double steps = std::abs(value) * two_to_the(mantissa_bits - exponent) + 0x1p52 - 0x1p52;
      magnitude = ((exponent + bias - 1) << mantissa_bits) + steps;
    }
    if (magnitude == 0 && !has_negative_zero()) return 0;
    if (magnitude <= largest) return sign | static_cast<std::uint32_t>(magnitude);
    if (can_saturate && (saturate || bits < 8)) return sign | largest;
    return sign | infinity.value_or(nan);
  }
};

std::optional<SmallFloat> small_float(DType dtype) {
  switch (dtype) {
    case DType::Float16: return SmallFloat{16, 10, 15, 0x7bff, 0x7c00, 0x7e00, false};
    case DType::BFloat16: return SmallFloat{16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0, false};
    case DType::Float8E4M3FN: return SmallFloat{8, 3, 7, 0x7e, {}, 0x7f, true};
    case DType::Float8E4M3FNUZ: return SmallFloat{8, 3, 8, 0x7f, {}, 0x80, true};
    case DType::Float8E5M2: return SmallFloat{8, 2, 15, 0x7b, 0x7c, 0x7e, true};
    case DType::Float8E5M2FNUZ: return SmallFloat{8, 2, 16, 0x7f, {}, 0x80, true};
    // In these, NaN becomes -0.
    case DType::Float6E2M3: return SmallFloat{6, 3, 1, 0x1f, {}, 0x20, true};
    case DType::Float6E3M2: return SmallFloat{6, 2, 3, 0x1f, {}, 0x20, true};
    case DType::Float4E2M1: return SmallFloat{4, 1, 1, 0x7, {}, 0x8, true};
    default: return {};
  }
}

// float8_e8m0 is a bare exponent.
constexpr int kExponentBias = 127;
constexpr int kExponentNaN = 255;

std::uint8_t encode_exponent(double value, CastMode mode) {
  if (std::isnan(value)) return kExponentNaN;
  const double magnitude = std::clamp(std::abs(value), 0x1p-200, 0x1p200);
  int exponent = std::ilogb(magnitude);
  const double mantissa = std::ldexp(magnitude, -exponent);
  if (mode.round_mode == CastMode::PowerOfTwo::Up && mantissa > 1) ++exponent;
  if (mode.round_mode == CastMode::PowerOfTwo::Nearest && mantissa >= 1.5) ++exponent;
  const int code = exponent + kExponentBias;
  const int clamped = std::clamp(code, 0, kExponentNaN - 1);
  return mode.saturate || code == clamped ? clamped : kExponentNaN;
}

template <typename To, typename From>
To convert_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::conditional_t<sizeof(To) < 4, std::int32_t, To>;
    using Limits = std::numeric_limits<Wide>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To, typename Function>
void transform(const void* source, void* target, std::int64_t count, Function function) {
  const auto* first = static_cast<const From*>(source);
  std::transform(first, first + count, static_cast<To*>(target), function);
}

/// `Wide` holds every value of the source type exactly.
template <typename Wide>
void widen(DType from, const void* source, Wide* wide, std::int64_t count) {
  if (const auto layout = small_float(from)) {
    const auto decode = [&](std::uint32_t code) { return static_cast<Wide>(layout->decode(code)); };
    if (layout->bits == 16) return transform<std::uint16_t, Wide>(source, wide, count, decode);
    return transform<std::uint8_t, Wide>(source, wide, count, decode);
  }
  if (from == DType::Float8E8M0) {
    return transform<std::uint8_t, Wide>(source, wide, count, [](int code) {
      return static_cast<Wide>(code == kExponentNaN ? kNaN : std::ldexp(1, code - kExponentBias));
    });
  }
  if (from == DType::Bool) {
    return transform<std::uint8_t, Wide>(source, wide, count,
                                         [](int byte) { return static_cast<Wide>(byte != 0); });
  }
  visit_arithmetic(from, [&]<typename T>(T) {
    transform<T, Wide>(source, wide, count, convert_number<Wide, T>);
  });
}

template <typename Wide>
void narrow(const Wide* wide, DType to, void* target, std::int64_t count, CastMode mode) {
  if (const auto layout = small_float(to)) {
    const auto encode = [&](Wide x) {
      return layout->encode(static_cast<double>(x), mode.saturate);
    };
    if (layout->bits == 16) return transform<Wide, std::uint16_t>(wide, target, count, encode);
    return transform<Wide, std::uint8_t>(wide, target, count, encode);
  }
  if (to == DType::Float8E8M0) {
    return transform<Wide, std::uint8_t>(
        wide, target, count, [&](Wide x) { return encode_exponent(static_cast<double>(x), mode); });
  }
  if (to == DType::Bool) {
    return transform<Wide, bool>(wide, target, count, [](Wide x) { return x != 0; });
  }
  visit_arithmetic(to, [&]<typename T>(T) {
    const int unused_bits = static_cast<int>(8 * sizeof(T)) - dtype_bits(to);
    transform<Wide, T>(wide, target, count, [=](Wide x) {
      const T value = convert_number<T>(x);
      if constexpr (sizeof(T) == 1) {
        const auto wrapped = static_cast<T>(static_cast<T>(value << unused_bits) >> unused_bits);
        if constexpr (std::is_floating_point_v<Wide>) {
          if (unused_bits > 0 && wrapped != std::trunc(x)) return T{0};
        }
        return wrapped;
      }
      return value;
    });
  });
}

template <typename Wide>
void convert_through(DType from, const void* source, DType to, void* target, std::int64_t count,
                     CastMode mode) {
  std::array<Wide, 256> wide;
  Pace pace;
  for (std::int64_t done = 0; done < count; done += std::ssize(wide)) {
    const std::int64_t length = std::min(std::ssize(wide), count - done);
    pace.add(length);
    widen(from, static_cast<const char*>(source) + done * dtype_size(from), wide.data(), length);
    narrow(wide.data(), to, static_cast<char*>(target) + done * dtype_size(to), length, mode);
  }
}

}  // namespace

void convert_elements(DType from, const void* source, DType to, void* target, std::int64_t count,
                      CastMode mode) {
  if (is_floating(from)) return convert_through<double>(from, source, to, target, count, mode);
  if (is_signed(from)) return convert_through<std::int64_t>(from, source, to, target, count, mode);
  convert_through<std::uint64_t>(from, source, to, target, count, mode);
}

}  // namespace minirt
