// The instruction that adds four products of bytes to each 32-bit lane.
//
// Highway offers it only in targets that demand much else, and not at all for AVX2. So a kernel is
// a template on `kHasDots`, and picks one of the two with has_byte_dots().

#if defined(MINIRT_BYTE_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_BYTE_DOTS_INL_H
#undef MINIRT_BYTE_DOTS_INL_H
#else
#define MINIRT_BYTE_DOTS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "core/processor.h"

// Arm's assemblers refuse what lies beyond the architecture that they were told of.
#ifdef __ARM_FEATURE_DOTPROD
#define MINIRT_ALLOW_DOTS ""
#else
#define MINIRT_ALLOW_DOTS ".arch armv8.2-a+dotprod\n\t"
#endif

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::dots {

namespace hn = hwy::HWY_NAMESPACE;

using Words = hn::Vec<hn::ScalableTag<std::int32_t>>;
using Bytes = hn::Vec<hn::ScalableTag<std::uint8_t>>;

constexpr bool kIsAvx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
constexpr bool kIsAvx2 = HWY_TARGET == HWY_AVX2;
constexpr bool kIsNeon = HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON;
/// Whether any processor has it for this target's vectors.
constexpr bool kMayHaveDots = kIsAvx512 || kIsAvx2 || kIsNeon;

inline bool has_byte_dots() {
  const ProcessorFeatures& features = processor_features();
  if (kIsAvx512) return features.avx512_vnni;
  return kIsAvx2 ? features.avx_vnni : kIsNeon && features.neon_dots;
}

/// On x86, the weights are unsigned and the quads signed. On Arm, both are of the type `Byte`.
template <typename Byte>
HWY_INLINE void add_byte_dots(Words& sums, [[maybe_unused]] Bytes weights,
                              [[maybe_unused]] Words quads) {
  auto total = sums.raw;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(weights.raw), "v"(quads.raw));
#elif HWY_TARGET == HWY_AVX2
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(weights.raw), "x"(quads.raw));
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
  if constexpr (std::is_signed_v<Byte>) {
    asm(MINIRT_ALLOW_DOTS "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(total)
        : "w"(weights.raw), "w"(quads.raw));
  } else {
    asm(MINIRT_ALLOW_DOTS "udot %0.4s, %1.16b, %2.16b"
        : "+w"(total)
        : "w"(weights.raw), "w"(quads.raw));
  }
#endif
  sums = Words{total};
}

/// Four bytes in every lane. They are read as a float, since on Zen only the broadcast of those
/// leaves the vector units free.
HWY_INLINE Words repeat_quad(const void* bytes) {
  float word = 0;
  hwy::CopyBytes<sizeof(word)>(bytes, &word);
  return hn::BitCast(hn::DFromV<Words>(), hn::Set(hn::ScalableTag<float>(), word));
}

/// Has a sum computed by this point. Left to itself, GCC reorders a tile's additions until their
/// terms spill.
template <typename V>
HWY_INLINE void pin([[maybe_unused]] V& sum) {
#if HWY_ARCH_X86
  auto raw = sum.raw;
  asm volatile("" : "+v"(raw));
  sum = V{raw};
#endif
}

}  // namespace minirt::cpu::HWY_NAMESPACE::dots
HWY_AFTER_NAMESPACE();

#endif
