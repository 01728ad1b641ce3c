// Reads keys and values as float32, from any type that a cache may have.

#if defined(MINIRT_ATTENTION_FEATURES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_ATTENTION_FEATURES_INL_H
#undef MINIRT_ATTENTION_FEATURES_INL_H
#else
#define MINIRT_ATTENTION_FEATURES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/attention/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::attention::HWY_NAMESPACE {

/// Vectors of the features in a row of T.
template <typename T>
struct Features {
  using Stored = std::conditional_t<sizeof(T) == 2, std::uint16_t, float>;
  using Tag = hn::Rebind<Stored, hn::DFromV<Vector>>;

  static constexpr std::int64_t kVectorBytes = kLanes * sizeof(T);

  static HWY_INLINE Vector load(const std::byte* source) {
    return widened(hn::LoadU(Tag(), reinterpret_cast<const Stored*>(source)));
  }

  /// The other lanes are 0.
  static HWY_INLINE Vector load_first(const std::byte* source, std::int64_t count) {
    return widened(hn::LoadN(Tag(), reinterpret_cast<const Stored*>(source), count));
  }

 private:
  static HWY_INLINE Vector widened(hn::Vec<Tag> stored) {
    if constexpr (std::is_same_v<T, float>) {
      return stored;
    } else {
      const Vector wide = hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<T, Tag>(), stored));
      // Without an instruction for it, Highway reads float16's infinities and NaN as numbers.
      constexpr bool kReadsFloat16 = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX2;
      if constexpr (kReadsFloat16 || !std::is_same_v<T, hwy::float16_t>) return wide;
      const auto is_special = hn::Ge(hn::Abs(wide), hn::Set(kFloats, 65536.0F));
      return hn::Or(wide, hn::IfThenElseZero(is_special, hn::Inf(kFloats)));
    }
  }
};

template <typename T>
void widen_rows(CacheRows source, std::int64_t rows, std::int64_t columns, float* target,
                std::int64_t stride) {
  for (std::int64_t row = 0; row < rows; ++row, target += stride) {
    const std::byte* from = source.row(row);
    std::int64_t done = 0;
    for (; done + kLanes <= columns; done += kLanes, from += Features<T>::kVectorBytes) {
      WholeVector::store(Features<T>::load(from), target + done);
    }
    if (done < columns) {
      WholeVector::store(Features<T>::load_first(from, columns - done), target + done);
    }
  }
}

/// Fills each row of the target with zeros up to a whole vector.
inline void widen_rows(DType type, CacheRows source, std::int64_t rows, std::int64_t columns,
                       float* target, std::int64_t stride) {
  switch (type) {
    case DType::Float16: return widen_rows<hwy::float16_t>(source, rows, columns, target, stride);
    case DType::BFloat16: return widen_rows<hwy::bfloat16_t>(source, rows, columns, target, stride);
    default: return widen_rows<float>(source, rows, columns, target, stride);
  }
}

}  // namespace minirt::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
