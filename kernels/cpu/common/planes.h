#pragma once

// Windows over images that have a plane for each channel. Vectors then run along the lines, and are
// full however few the channels are.
//
// The input of a block of outputs is first copied into the cache, with its padding, and with each
// line sorted by place modulo the stride. There, a tap is the same offset for every output, and the
// taps of neighbouring outputs are neighbours.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/common/window.h"

namespace minirt::cpu {

/// For the depth, the height and the width.
using PerAxis = std::array<std::int64_t, 3>;

/// How the outputs of a plane are cut into blocks, and how a block's input lies in its copy.
struct PlaneBlocks {
  /// For blocks that read so many planes together. Nothing if the window does not suit the method.
  static std::optional<PlaneBlocks> plan(const std::vector<WindowAxis>& window,
                                         std::int64_t planes);

  std::int64_t count() const { return parts[0] * parts[1] * parts[2]; }
  std::int64_t input_size() const { return axes[0].input * axes[1].input * axes[2].input; }
  std::int64_t output_size() const { return axes[0].output * axes[1].output * axes[2].output; }
  /// The outputs of the largest block.
  std::int64_t block_size() const { return most[0] * most[1] * most[2]; }
  /// Those in a line of the narrowest.
  std::int64_t least_width() const { return axes[2].output / parts[2]; }
  /// For each tap, and within that for each plane.
  std::vector<std::int32_t> tap_offsets() const;

  /// With short lines joined, where the window allows that.
  std::array<WindowAxis, 3> axes;
  std::int64_t planes;
  PerAxis parts = {};
  /// The extents of the largest block.
  PerAxis most = {};
  // Distances in the copy.
  std::int64_t phase_stride = 0;
  std::int64_t line_stride = 0;
  std::int64_t slice_stride = 0;
  std::int64_t plane_stride = 0;

  // Of the instruction set that was the best when it was planned.
  std::int64_t lanes = 0;
  void (*copy_lines)(const float* source, std::int64_t source_stride, std::int64_t step,
                     std::int64_t lines, std::int64_t count, float* target,
                     std::int64_t target_stride) = nullptr;
  void (*fill)(float* first, float* end, float value) = nullptr;
};

/// The copy of one block's input after another, in the thread's scratch memory.
class PaddedBlock {
 public:
  /// Where some outputs that follow each other begin: in the result, from the block's corner on, in
  /// the copy, and in the block.
  struct Spot {
    std::int64_t output;
    std::int32_t input;
    std::int16_t line;
    std::int16_t column;
  };

  /// Fetches the input that follows the block's, so that memory is read while the spots are
  /// computed.
  struct Lookahead {
    std::uintptr_t next;
    /// In bytes.
    std::int64_t per_spot;

    void fetch(std::int64_t spots) {
      const std::uintptr_t end = next + spots * per_spot;
      for (; next < end; next += 64) __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
      next = end;
    }
  };

  /// Spots of `width` outputs cover each line. The last overlaps the one before, and if the line is
  /// shorter, it reaches beyond. The scratch memory has `spare_floats` more for the caller.
  PaddedBlock(const PlaneBlocks& blocks, std::int64_t width, float padding,
              std::int64_t spare_floats = 0);

  /// Copies from the first of the planes on. Returns whether it is another block than the last.
  bool load(std::int64_t index, const float* planes);

  Lookahead lookahead() const { return lookahead_; }
  const float* data() const { return data_; }
  float* spare() const { return spare_; }
  /// The block's first output, and its extents.
  const PerAxis& first() const { return first_; }
  const PerAxis& size() const { return size_; }
  /// Where that output is in a plane of the result.
  std::int64_t corner() const { return output_at(0, 0); }
  /// The last is repeated kSpareSpots times beyond their end.
  std::span<const Spot> spots() const { return {spots_, spot_count_}; }

  /// Calls `visit(start, count)` for the contiguous runs of the block in a plane of the result.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    const bool has_whole_lines = size_[2] == blocks_->axes[2].output;
    for (std::int64_t slice = 0; slice < size_[0]; ++slice) {
      for (std::int64_t line = 0; line < (has_whole_lines ? 1 : size_[1]); ++line) {
        visit(output_at(slice, line), (has_whole_lines ? size_[1] : 1) * size_[2]);
      }
    }
  }

  static constexpr std::int64_t kSpareSpots = 7;

 private:
  /// The inputs of one phase that are no padding.
  struct Phase {
    std::int64_t source;
    std::int64_t target;
    std::int64_t count;
  };

  void move_to(std::int64_t index);
  void list_spots();
  std::int64_t output_at(std::int64_t slice, std::int64_t line) const {
    const auto& axes = blocks_->axes;
    return ((first_[0] + slice) * axes[1].output + first_[1] + line) * axes[2].output + first_[2];
  }

  const PlaneBlocks* blocks_;
  std::int64_t width_;
  float padding_;
  float* data_;
  float* spare_;
  Spot* spots_;
  Phase* phases_;
  std::size_t spot_count_ = 0;
  std::size_t phase_count_ = 0;
  Lookahead lookahead_ = {};
  std::int64_t index_ = -1;
  PerAxis first_ = {};
  PerAxis size_ = {};
  /// The part of its input that is no padding.
  std::array<IndexRange, 3> inside_ = {};
};

}  // namespace minirt::cpu
