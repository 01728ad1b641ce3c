// Applies a TileOutput to sums that are in registers.

#if defined(MINIRT_GEMM_STORE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_GEMM_STORE_INL_H
#undef MINIRT_GEMM_STORE_INL_H
#else
#define MINIRT_GEMM_STORE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "kernels/cpu/common/vector_math-inl.h"
#include "kernels/cpu/product/gemm_tile.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE::tile {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);

/// A tile's sums, one row of b and one element of a must fit in the registers: 16 or 32.
constexpr int kPanelVectors = HWY_REGISTERS / 8;
constexpr std::int64_t kPanelWidth = kPanelVectors * kLanes;

struct WholeVector {
  static HWY_INLINE Vector load(const float* source) { return hn::LoadU(kFloats, source); }
  static HWY_INLINE void store(Vector value, float* target) { hn::StoreU(value, kFloats, target); }
};

struct FirstLanes {
  std::int64_t count;

  HWY_INLINE Vector load(const float* source) const { return hn::LoadN(kFloats, source, count); }
  HWY_INLINE void store(Vector value, float* target) const {
    hn::StoreN(value, kFloats, target, count);
  }
};

/// Leaves a NaN in `value` as it is.
HWY_INLINE Vector clamp(Vector value, Vector low, Vector high) {
  return math::at_most(math::at_least(value, low), high);
}

/// In an unrolled loop, GCC moves the sums from register to register until some spill. Naming the
/// instruction keeps each in its place.
HWY_INLINE void add_product(Vector& sum, Vector left, Vector right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#else
  sum = hn::MulAdd(left, right, sum);
#endif
}

/// A block of vectors that stays in registers, because every loop over it is unrolled. An Access
/// applies to each row's last vector.
template <int kRows, int kVectors>
struct Sums {
  Vector at[kRows][kVectors];

  HWY_INLINE void clear() {
    HWY_UNROLL(32)
    for (int index = 0; index < kRows * kVectors; ++index) (*this)[index] = hn::Zero(kFloats);
  }

  HWY_INLINE Vector& operator[](int index) { return at[index / kVectors][index % kVectors]; }

  template <typename Access>
  HWY_INLINE void add(const float* source, std::int64_t row_stride, Access access) {
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row, source += row_stride) {
      HWY_UNROLL(8)
      for (int vector = 0; vector < kVectors; ++vector) {
        const float* from = source + vector * kLanes;
        const Vector addend = vector + 1 < kVectors ? WholeVector::load(from) : access.load(from);
        at[row][vector] = hn::Add(at[row][vector], addend);
      }
    }
  }

  template <typename Access = WholeVector>
  HWY_INLINE void store(float* target, std::int64_t row_stride, Access access = {}) {
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row, target += row_stride) {
      HWY_UNROLL(8)
      for (int vector = 0; vector + 1 < kVectors; ++vector) {
        WholeVector::store(at[row][vector], target + vector * kLanes);
      }
      access.store(at[row][kVectors - 1], target + (kVectors - 1) * kLanes);
    }
  }

  HWY_INLINE void activate(const TileOutput& output) {
    if (output.activation == Activation::Clamp) {
      const Vector low = hn::Set(kFloats, output.low);
      const Vector high = hn::Set(kFloats, output.high);
      HWY_UNROLL(32)
      for (int index = 0; index < kRows * kVectors; ++index) {
        (*this)[index] = clamp((*this)[index], low, high);
      }
    } else if (output.activation == Activation::HardSwish) {
      HWY_UNROLL(32)
      for (int index = 0; index < kRows * kVectors; ++index) {
        Vector& sum = (*this)[index];
        const Vector gate = hn::MulAdd(sum, hn::Set(kFloats, 1.0F / 6), hn::Set(kFloats, 0.5F));
        sum = hn::Mul(sum, clamp(gate, hn::Zero(kFloats), hn::Set(kFloats, 1.0F)));
      }
    }
  }

  /// Writes the block at (row, column) of the output.
  template <typename Access = WholeVector>
  HWY_INLINE void finish(const TileOutput& output, std::int64_t row, std::int64_t column,
                         Access access = {}) {
    float* target = output.data + row * output.row_stride + column;
    if (output.alpha != 1) {
      HWY_UNROLL(32)
      for (int index = 0; index < kRows * kVectors; ++index) {
        (*this)[index] = hn::Mul((*this)[index], hn::Set(kFloats, output.alpha));
      }
    }
    if (output.accumulate) add(target, output.row_stride, access);
    HWY_UNROLL(2)
    for (const TileOutput::Addend& addend : output.addends) {
      if (addend.data == nullptr) continue;
      add(addend.data + row * addend.row_stride + column, addend.row_stride, access);
    }
    activate(output);
    store(target, output.row_stride, access);
  }
};

/// As Sums::finish, for part of one row that lies in memory and is readable in whole vectors.
HWY_NOINLINE inline void finish_row(const float* sums, std::int64_t count, const TileOutput& output,
                                    std::int64_t row, std::int64_t column) {
  for (std::int64_t done = 0; done < count; done += kLanes) {
    Sums<1, 1> one = {{{WholeVector::load(sums + done)}}};
    if (done + kLanes <= count) {
      one.finish(output, row, column + done);
    } else {
      one.finish(output, row, column + done, FirstLanes{count - done});
    }
  }
}

}  // namespace minirt::cpu::HWY_NAMESPACE::tile
HWY_AFTER_NAMESPACE();

#endif
