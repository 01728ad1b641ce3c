#pragma once

// How kernels are launched, find their elements and combine values within a block. Grids have one
// dimension, which kernels stride over with 64-bit indices.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "kernels/cuda/platform.h"

namespace minirt::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

// The tests' emulation has its own version of these two.
#ifdef __CUDACC__
template <typename Parameter>
void launch(void (*kernel)(Parameter), const Parameter& parameter, std::int64_t blocks,
            std::size_t shared_bytes = 0) {
  launch_kernel(reinterpret_cast<const void*>(kernel), &parameter, blocks, shared_bytes);
}

__device__ inline void* dynamic_shared_memory() {
  extern __shared__ float4 memory[];
  return memory;
}
#endif

__device__ inline int thread_in_block() {
  return static_cast<int>(threadIdx.x);
}

__device__ inline std::int64_t thread_in_grid() {
  return std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

__device__ inline std::int64_t threads_in_grid() {
  return std::int64_t{gridDim.x} * kThreads;
}

/// Elements that one instruction loads or stores.
template <typename T, int count>
struct alignas(sizeof(T) * count) Pack {
  std::array<T, count> values;
};

constexpr int kPackBytes = 16;

__host__ __device__ inline bool is_aligned(const void* pointer, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

/// A problem that needs more loops than this, once merged, is left to the CPU.
constexpr int kMaxLoops = 8;

/// A loop nest over several arrays, in a form that a kernel can take as a parameter.
template <int arrays>
struct Loops {
  int rank = 0;
  /// The innermost comes first.
  std::array<std::int64_t, kMaxLoops> extents = {};
  std::array<std::array<std::int64_t, arrays>, kMaxLoops> strides = {};

  void add_outer(std::int64_t extent, const std::array<std::int64_t, arrays>& steps) {
    extents.at(rank) = extent;
    strides.at(rank++) = steps;
  }

  std::int64_t count() const { return element_count(std::span(extents).first(rank)); }

  __device__ std::array<std::int64_t, arrays> offsets(std::int64_t index) const {
    std::array<std::int64_t, arrays> result = {};
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t outer = axis + 1 < rank ? index / extents[axis] : 0;
      const std::int64_t position = index - outer * extents[axis];
#pragma unroll
      for (int array = 0; array < arrays; ++array) result[array] += position * strides[axis][array];
      index = outer;
    }
    return result;
  }
};

/// Applies a 32-bit shuffle to a value of any size.
template <typename T, typename Shuffle>
__device__ T shuffle_words(T value, Shuffle shuffle) {
  static_assert(sizeof(T) % sizeof(int) == 0);
  std::array<int, sizeof(T) / sizeof(int)> words;
  memcpy(words.data(), &value, sizeof(T));
#pragma unroll
  for (int& word : words) word = shuffle(word);
  memcpy(&value, words.data(), sizeof(T));
  return value;
}

/// Merges the values of the lanes whose numbers differ only in `bits`. The whole warp must call it.
template <typename T, typename Merge>
__device__ T merge_in_warp(T value, int bits, Merge merge) {
  for (int bit = 1; bit < kWarp; bit *= 2) {
    if ((bits & bit) == 0) continue;
    const auto exchange = [bit](int word) { return __shfl_xor_sync(kWholeWarp, word, bit); };
    value = merge(value, shuffle_words(value, exchange));
  }
  return value;
}

/// Divides a block into teams, each of which works along one line of an array.
struct Teams {
  /// A power of two.
  int size = 1;
  /// Neighbouring threads are in different teams, as suits lines that lie side by side in memory.
  bool interleaved = false;

  /// For lines of `length` loads, of which `side_by_side` lie next to one another.
  static Teams for_lines(std::int64_t length, std::int64_t side_by_side) {
    const auto power_of_two = [](std::int64_t wanted, std::int64_t most) {
      return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min(wanted, most)));
    };
    const int most = kThreads / power_of_two(side_by_side, kWarp);
    return {power_of_two(length / 4, most), side_by_side > 1};
  }

  __host__ __device__ int per_block() const { return kThreads / size; }
  __device__ int team() const {
    return interleaved ? thread_in_block() % per_block() : thread_in_block() / size;
  }
  __device__ int member() const {
    return interleaved ? thread_in_block() / per_block() : thread_in_block() % size;
  }

  /// Gives every member the merge of its team's values. The whole block must call it.
  template <typename T, typename Merge>
  __device__ T merge(T value, Merge merge_two) const {
    __shared__ T values[kThreads];
    const int member_bits = interleaved ? kThreads - per_block() : size - 1;
    value = merge_in_warp(value, member_bits, merge_two);
    const int warp_bits = member_bits & ~(kWarp - 1);
    if (warp_bits == 0) return value;
    values[thread_in_block()] = value;
    __syncthreads();
    const int first = thread_in_block() & ~warp_bits;
    const int step = warp_bits & -warp_bits;
    value = values[first];
    for (int other = step; other <= warp_bits; other += step) {
      value = merge_two(value, values[first + other]);
    }
    __syncthreads();
    return value;
  }
};

}  // namespace minirt::cuda
