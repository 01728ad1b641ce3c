#include "kernels/cpu/common/cast.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "core/dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/common/cast.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Lane = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <typename D, typename V>
HWY_INLINE hn::Vec<D> convert_lanes(D d, V value) {
  using From = hn::TFromV<V>;
  using To = hn::TFromD<D>;
  const hn::DFromV<V> from;
  const hn::Rebind<std::int32_t, D> d32;
  if constexpr (hwy::IsInteger<From>() && hwy::IsInteger<To>() && sizeof(To) < sizeof(From)) {
    const hn::RebindToUnsigned<D> narrow;
    const hn::RebindToUnsigned<decltype(from)> wide;
    return hn::BitCast(d, hn::TruncateTo(narrow, hn::BitCast(wide, value)));
  } else if constexpr (hwy::IsInteger<From>() && sizeof(From) < 4 && hwy::IsFloat<To>()) {
    return convert_lanes(d, hn::PromoteTo(d32, value));
  } else {
    // Highway saturates, but leaves open which integer a NaN becomes.
    if constexpr (hwy::IsInteger<To>() && hwy::IsFloat<From>()) {
      value = hn::IfThenZeroElse(hn::IsNaN(value), value);
    }
    if constexpr (sizeof(To) > sizeof(From)) {
      return hn::PromoteTo(d, value);
    } else if constexpr (sizeof(To) < sizeof(From)) {
      return hn::DemoteTo(d, value);
    } else {
      return hn::ConvertTo(d, value);
    }
  }
}

template <typename From, typename To>
struct Conversion {
  using Widest = hwy::UnsignedFromSize<std::max(sizeof(From), sizeof(To))>;
  static constexpr hn::Rebind<From, hn::ScalableTag<Widest>> kFrom{};
  static constexpr hn::Rebind<Lane<To>, hn::ScalableTag<Widest>> kTo{};
  static constexpr std::int64_t kLanes = hn::MaxLanes(kFrom);

  static HWY_INLINE void convert_vector(const From* source, Lane<To>* target) {
    const auto value = hn::LoadU(kFrom, source);
    if constexpr (std::is_same_v<To, bool>) {
      const hn::ScalableTag<Widest> bits;
      const auto is_zero = hn::RebindMask(bits, hn::Eq(value, hn::Zero(kFrom)));
      hn::StoreU(hn::TruncateTo(kTo, hn::IfThenZeroElse(is_zero, hn::Set(bits, 1))), kTo, target);
    } else {
      hn::StoreU(convert_lanes(kTo, value), kTo, target);
    }
  }

  static void convert(const void* source_bytes, void* target_bytes, std::int64_t count) {
    const auto* source = static_cast<const From*>(source_bytes);
    auto* target = static_cast<Lane<To>*>(target_bytes);
    if (count < kLanes) {
      std::array<From, kLanes> padded = {};
      std::array<Lane<To>, kLanes> result;
      std::copy_n(source, count, padded.data());
      convert_vector(padded.data(), result.data());
      std::copy_n(result.data(), count, target);
      return;
    }
    const std::int64_t last = count - kLanes;
    for (std::int64_t at = 0; at < last; at += kLanes) convert_vector(source + at, target + at);
    convert_vector(source + last, target + last);
  }
};

template <typename From, typename To>
constexpr Cast::Function kConvert = &Conversion<From, To>::convert;

Cast::Function find_from_float32(DType to) {
  switch (to) {
    case DType::Float16: return kConvert<float, hwy::float16_t>;
    case DType::BFloat16: return kConvert<float, hwy::bfloat16_t>;
    case DType::Float64: return kConvert<float, double>;
    case DType::Int32: return kConvert<float, std::int32_t>;
    case DType::Int64: return kConvert<float, std::int64_t>;
    case DType::Bool: return kConvert<float, bool>;
    default: return nullptr;
  }
}

Cast::Function find_from_float64(DType to) {
  switch (to) {
    case DType::Float32: return kConvert<double, float>;
    case DType::Int32: return kConvert<double, std::int32_t>;
    case DType::Int64: return kConvert<double, std::int64_t>;
    case DType::Bool: return kConvert<double, bool>;
    default: return nullptr;
  }
}

template <typename From>
Cast::Function find_from_narrow_integer(DType to) {
  switch (to) {
    case DType::Float32: return kConvert<From, float>;
    case DType::Int32:
    case DType::UInt32: return kConvert<From, std::int32_t>;
    default: return nullptr;
  }
}

template <typename From>
Cast::Function find_from_wide_integer(DType to) {
  using Bits = std::make_unsigned_t<From>;
  switch (to) {
    case DType::Float32: return kConvert<From, float>;
    case DType::Float64: return kConvert<From, double>;
    case DType::Bool: return kConvert<Bits, bool>;
    case DType::Int8:
    case DType::UInt8: return kConvert<Bits, std::uint8_t>;
    case DType::Int16:
    case DType::UInt16: return kConvert<Bits, std::uint16_t>;
    default: break;
  }
  if constexpr (sizeof(From) == 8) {
    if (to == DType::Int32 || to == DType::UInt32) return kConvert<Bits, std::uint32_t>;
  } else {
    using Wider = hwy::MakeWide<From>;
    if (to == DType::Int64 || to == DType::UInt64) return kConvert<From, Wider>;
  }
  return nullptr;
}

Cast::Function find_conversion(DType from, DType to) {
  // Without an instruction for it, Highway reads float16's infinities and NaN as numbers.
  constexpr bool kReadsFloat16 = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX2;
  if (from == DType::Float16 && !kReadsFloat16) return nullptr;
  switch (from) {
    case DType::Float16: return to == DType::Float32 ? kConvert<hwy::float16_t, float> : nullptr;
    case DType::BFloat16: return to == DType::Float32 ? kConvert<hwy::bfloat16_t, float> : nullptr;
    case DType::Float32: return find_from_float32(to);
    case DType::Float64: return find_from_float64(to);
    case DType::Bool:
    case DType::UInt2:
    case DType::UInt4:
    case DType::UInt8: return find_from_narrow_integer<std::uint8_t>(to);
    case DType::Int2:
    case DType::Int4:
    case DType::Int8: return find_from_narrow_integer<std::int8_t>(to);
    case DType::UInt16: return find_from_narrow_integer<std::uint16_t>(to);
    case DType::Int16: return find_from_narrow_integer<std::int16_t>(to);
    case DType::UInt32: return find_from_wide_integer<std::uint32_t>(to);
    case DType::Int32: return find_from_wide_integer<std::int32_t>(to);
    case DType::UInt64: return find_from_wide_integer<std::uint64_t>(to);
    case DType::Int64: return find_from_wide_integer<std::int64_t>(to);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {
namespace {

HWY_EXPORT(find_conversion);

template <typename T>
void copy_elements(const void* source, void* target, std::int64_t count) {
  std::memcpy(target, source, count * sizeof(T));
}

bool keeps_bits(DType from, DType to) {
  const bool from_whole_number = is_integer(from) || from == DType::Bool;
  const bool same_width = dtype_bits(from) == dtype_bits(to) && dtype_bits(to) >= 8;
  return from == to || (from_whole_number && is_integer(to) && same_width);
}

/// True if a stop at `middle` does not change the result.
bool may_pass_through(DType from, DType middle, DType to) {
  const bool wraps_from_int32 = middle == DType::Int32 && is_integer(to) && dtype_bits(to) < 32;
  return wraps_from_int32 || converts_exactly(from, middle);
}

}  // namespace

Cast::Cast(DType from, DType to, CastMode mode) : from_(from), to_(to), mode_(mode) {
  if (keeps_bits(from, to)) {
    direct_ = visit_storage(from, []<typename T>(T) -> Function { return &copy_elements<T>; });
    return;
  }
  const auto find = HWY_DYNAMIC_POINTER(find_conversion);
  direct_ = find(from, to);
  if (direct_ != nullptr) return;
  for (const DType middle : {DType::Int32, DType::Float32}) {
    if (!may_pass_through(from, middle, to)) continue;
    first_ = find(from, middle);
    second_ = first_ != nullptr ? find(middle, to) : nullptr;
    if (second_ != nullptr) return;
  }
}

void Cast::convert_indirectly(const void* source, void* target, std::int64_t count) const {
  if (second_ == nullptr) return convert_elements(from_, source, to_, target, count, mode_);
  const std::size_t source_size = dtype_size(from_);
  const std::size_t target_size = dtype_size(to_);
  alignas(64) std::array<std::uint32_t, 512> middle;
  for (std::int64_t done = 0; done < count; done += std::ssize(middle)) {
    const std::int64_t length = std::min(std::ssize(middle), count - done);
    first_(static_cast<const std::byte*>(source) + done * source_size, middle.data(), length);
    second_(middle.data(), static_cast<std::byte*>(target) + done * target_size, length);
  }
}

}  // namespace minirt::cpu
#endif
