#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/common/window.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/cpu/product/tiling.h"

namespace minirt::cpu {

/// The left-hand side of one group's product in a convolution. It has a row for each output pixel,
/// with all that lies under its window. Only the block in use ever exists, in the thread's cache.
template <typename T>
struct WindowRows {
  const Window* window;
  const TileKernels* kernels;
  /// Channels-last.
  const T* x;
  /// What lies in the padding, which for floats is 0.
  T padding;
  std::int64_t groups;
  std::int64_t group;
  /// Per group.
  std::int64_t inputs;

  /// It may write up to a vector beyond each row's end.
  void operator()(const Block& block, void* room, std::int64_t stride) const {
    T* target = static_cast<T*>(room);
    window->for_each_line({block.row, block.row + block.rows}, [&](auto line, IndexRange outputs) {
      gather_line(line, outputs, {block.column, block.column + block.columns}, target, stride);
      target += outputs.size() * stride;
    });
  }

 private:
  void gather_line(std::int64_t output_line, IndexRange outputs, IndexRange steps, T* target,
                   std::int64_t stride) const {
    const WindowAxis& axis = window->last();
    const std::int64_t channels = groups * inputs;
    const std::int64_t line_size = axis.input * channels;
    const std::int64_t hop = axis.stride * channels;
    // A run is contiguous in x: one tap's channels, or where they adjoin, a whole line's taps.
    const std::int64_t run_taps = groups == 1 && axis.dilation == 1 ? axis.kernel : 1;
    const std::int64_t run_size = run_taps * inputs;
    for (std::int64_t step = steps.first; step < steps.end;) {
      const std::int64_t tap = step / run_size * run_taps;
      const std::int64_t skipped = step % run_size;
      const std::int64_t size = std::min(run_size - skipped, steps.end - step);
      const std::int64_t line = window->input_line(output_line, tap / axis.kernel);
      const std::int64_t position =
          window_start(axis, outputs.first) + tap % axis.kernel * axis.dilation;
      const std::int64_t start = position * channels + group * inputs + skipped;
      IndexRange whole = {0, 0};
      if (line >= 0) whole = steps_inside(start, hop, outputs.size(), line_size - size + 1);
      if (whole.size() != 0) {
        copy_runs(line * line_size + start + whole.first * hop, hop, whole.size(), size,
                  target + whole.first * stride, stride, stride - (step - steps.first));
      }
      for (const IndexRange border : {IndexRange{0, whole.first}, {whole.end, outputs.size()}}) {
        for (std::int64_t row = border.first; row < border.end; ++row) {
          const IndexRange inside =
              steps_inside(start + row * hop, 1, line < 0 ? 0 : size, line_size);
          T* run = target + row * stride;
          pad(run, inside.first);
          pad(run + inside.end, size - inside.end);
          if (inside.size() == 0) continue;
          std::copy_n(x + line * line_size + start + row * hop + inside.first, inside.size(),
                      run + inside.first);
        }
      }
      step += size;
      target += size;
    }
  }

  void pad(T* target, std::int64_t count) const {
    if (count > 0) std::memset(target, static_cast<int>(padding), count * sizeof(T));
  }

  /// The target's rows have `room` from there on.
  void copy_runs(std::int64_t first, std::int64_t hop, std::int64_t count, std::int64_t size,
                 T* target, std::int64_t stride, [[maybe_unused]] std::int64_t room) const {
    if constexpr (std::is_same_v<T, float>) {
      // Whole vectors are much quicker to copy, and the next run overwrites the excess.
      const std::int64_t padded = (size + kernels->lanes - 1) & -kernels->lanes;
      const bool is_readable =
          first + (count - 1) * hop + padded <= window->input_pixels() * groups * inputs;
      kernels->copy({x + first, hop, 1}, count, is_readable ? padded : size, target, stride);
    } else {
      // A copy of a fixed size needs no call.
      constexpr std::int64_t kShortRun = 32;
      const bool is_short =
          size <= kShortRun && room >= kShortRun &&
          first + (count - 1) * hop + kShortRun <= window->input_pixels() * groups * inputs;
      const T* source = x + first;
      for (std::int64_t row = 0; row < count; ++row) {
        if (is_short) {
          std::memcpy(target + row * stride, source + row * hop, kShortRun);
        } else {
          std::memcpy(target + row * stride, source + row * hop, size);
        }
      }
    }
  }
};

}  // namespace minirt::cpu
