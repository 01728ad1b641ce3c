#include "kernels/cpu/image/pool_planes.h"

#include <algorithm>
#include <limits>

#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/planes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/image/pool_planes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/product/byte_dots-inl.h"
#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;
using tile::Vector;
using tile::WholeVector;
using Spot = PaddedBlock::Spot;

constexpr float kLowest = -std::numeric_limits<float>::infinity();
constexpr int kSpots = 4;

class PlanePool {
 public:
  PlanePool(const PoolProblem& problem, const PlaneBlocks& blocks)
      : op_(problem.op),
        with_indices_(problem.with_indices),
        blocks_(blocks),
        offsets_(blocks.tap_offsets()),
        units_(problem.batch * blocks.count()),
        units_per_task_(divide_up(
            1 << 17, blocks.block_size() * std::ssize(offsets_) + 2 * blocks.plane_stride + 512)) {
    const auto& [depth, height, width] = blocks.axes;
    for (std::int64_t tap = 0; with_indices_ && tap < std::ssize(offsets_); ++tap) {
      const std::int64_t line = tap / width.kernel;
      distances_.push_back(place_of(line / height.kernel * depth.dilation,
                                    line % height.kernel * height.dilation,
                                    tap % width.kernel * width.dilation));
    }
  }

  std::int64_t tasks() const { return divide_up(units_, units_per_task_); }

  void operator()(const Operands& operands) const {
    parallel_for(tasks(), [&](std::int64_t task) {
      pool(operands, {task * units_per_task_, std::min(units_, (task + 1) * units_per_task_)});
    });
  }

 private:
  /// A unit is one block of one plane.
  void pool(const Operands& operands, IndexRange units) const {
    const bool is_max = op_ == PoolOp::Max;
    PaddedBlock block(blocks_, kLanes, is_max ? kLowest : 0,
                      is_max ? 0 : most_lines() + blocks_.most[2] + kLanes);
    for (std::int64_t unit = units.first; unit < units.end; ++unit) {
      const std::int64_t plane = unit / blocks_.count();
      const bool has_moved = block.load(unit % blocks_.count(),
                                        operands.input<float>(0) + plane * blocks_.input_size());
      if (has_moved && !is_max) count_taps(block);
      float* y = operands.output<float>(0) + plane * blocks_.output_size() + block.corner();
      if (with_indices_) {
        find_maxima(block, plane, y, operands.output<std::int64_t>(1));
      } else if (block.size()[2] >= kLanes) {
        is_max ? reduce<true>(block, y, WholeVector{}) : reduce<false>(block, y, WholeVector{});
      } else {
        const tile::FirstLanes line = {block.size()[2]};
        is_max ? reduce<true>(block, y, line) : reduce<false>(block, y, line);
      }
    }
  }

  std::int64_t most_lines() const { return blocks_.most[0] * blocks_.most[1]; }

  std::int64_t place_of(std::int64_t slice, std::int64_t line, std::int64_t column) const {
    return (slice * blocks_.axes[1].input + line) * blocks_.axes[2].input + column;
  }

  /// Leaves the two factors of an average's divisor in the spare memory: by line, then by column.
  void count_taps(const PaddedBlock& block) const {
    const auto count = [&](std::size_t axis, std::int64_t index) {
      const WindowAxis& window = blocks_.axes[axis];
      const std::int64_t output = block.first()[axis] + index;
      const IndexRange taps = op_ == PoolOp::Average ? taps_inside(window, output)
                                                     : taps_within_padding(window, output);
      return static_cast<float>(std::max<std::int64_t>(taps.size(), 1));
    };
    const auto [slices, lines, columns] = block.size();
    float* next = block.spare();
    for (std::int64_t slice = 0; slice < slices; ++slice) {
      for (std::int64_t line = 0; line < lines; ++line) *next++ = count(0, slice) * count(1, line);
    }
    float* by_column = block.spare() + most_lines();
    const auto whole = static_cast<float>(blocks_.axes[2].kernel);
    blocks_.fill(by_column, by_column + columns + kLanes, whole);
    std::int64_t left = 0;
    for (; left < columns && count(2, left) != whole; ++left) by_column[left] = count(2, left);
    for (std::int64_t right = columns; right-- > left && count(2, right) != whole;) {
      by_column[right] = count(2, right);
    }
  }

  template <bool kIsMax, typename Access>
  HWY_NOINLINE void reduce(const PaddedBlock& block, float* y, Access access) const {
    const std::span<const Spot> all = block.spots();
    const std::span<const std::int32_t> offsets = offsets_;
    const float* const copy = block.data();
    const float* const by_line = block.spare();
    const float* const by_column = by_line + (kIsMax ? 0 : most_lines());
    // Within this, a vector may reach beyond its line, for the next line is written after it.
    const std::int64_t run = block.size()[2] * (blocks_.parts[2] == 1 ? block.size()[1] : 1);
    PaddedBlock::Lookahead ahead = block.lookahead();
    Pace pace;
    for (std::size_t done = 0; done < all.size(); done += kSpots) {
      pace.add(std::ssize(offsets));
      const Spot* spots = all.data() + done;
      ahead.fetch(kSpots);
      const float* inputs[kSpots];
      Vector results[kSpots];
      HWY_UNROLL(4)
      for (int spot = 0; spot < kSpots; ++spot) {
        inputs[spot] = copy + spots[spot].input;
        results[spot] = hn::Set(kFloats, kIsMax ? kLowest : 0);
      }
      // The instruction for a maximum loses a NaN. Those are rare, so they are only watched for.
      auto has_nan = hn::MaskFalse(kFloats);
      for (const std::int64_t offset : offsets) {
        HWY_UNROLL(2)
        for (int spot = 0; spot < kSpots; spot += 2) {
          Vector one = WholeVector::load(inputs[spot] + offset);
          Vector other = WholeVector::load(inputs[spot + 1] + offset);
          dots::pin(one);  // Or else GCC loads them once for each use.
          dots::pin(other);
          results[spot] = kIsMax ? hn::Max(one, results[spot]) : hn::Add(one, results[spot]);
          results[spot + 1] =
              kIsMax ? hn::Max(other, results[spot + 1]) : hn::Add(other, results[spot + 1]);
          if (kIsMax) has_nan = hn::Or(has_nan, hn::IsEitherNaN(one, other));
        }
      }
      HWY_UNROLL(4)
      for (int spot = 0; spot < kSpots; ++spot) {
        if (!kIsMax) {
          const Vector divisor = hn::Mul(hn::Set(kFloats, by_line[spots[spot].line]),
                                         WholeVector::load(by_column + spots[spot].column));
          results[spot] = hn::Div(results[spot], divisor);
        } else if (HWY_UNLIKELY(!hn::AllFalse(kFloats, has_nan))) {
          results[spot] = find_maximum(inputs[spot]).value;
        }
        if (spots[spot].output + kLanes <= run) {
          WholeVector::store(results[spot], y + spots[spot].output);
        } else {
          access.store(results[spot], y + spots[spot].output);
        }
      }
    }
  }

  /// The first NaN, or else the first of the largest. Its tap is -1 if all are kLowest.
  struct Maximum {
    Vector value;
    Vector tap;
  };

  HWY_INLINE Maximum find_maximum(const float* inputs) const {
    Maximum best = {hn::Set(kFloats, kLowest), hn::Set(kFloats, -1)};
    Vector tap = hn::Zero(kFloats);
    for (const std::int64_t offset : offsets_) {
      const Vector value = WholeVector::load(inputs + offset);
      const auto stays = hn::Or(hn::Le(value, best.value), hn::IsNaN(best.value));
      best = {hn::IfThenElse(stays, best.value, value), hn::IfThenElse(stays, best.tap, tap)};
      tap = hn::Add(tap, hn::Set(kFloats, 1));
    }
    return best;
  }

  void find_maxima(const PaddedBlock& block, std::int64_t plane, float* y,
                   std::int64_t* indices) const {
    const auto& [depth, height, width] = blocks_.axes;
    const std::int64_t count = std::min(kLanes, block.size()[2]);
    const std::int64_t first_index = plane * blocks_.input_size();
    indices += plane * blocks_.output_size() + block.corner();
    Pace pace;
    for (const Spot& spot : block.spots()) {
      pace.add(std::ssize(offsets_));
      const Maximum best = find_maximum(block.data() + spot.input);
      hn::StoreN(best.value, kFloats, y + spot.output, count);
      HWY_ALIGN std::int32_t taps[kLanes];
      const hn::RebindToSigned<tile::Floats> integers;
      hn::Store(hn::ConvertTo(integers, best.tap), integers, taps);
      PerAxis output = {block.first()[0] + spot.line / block.size()[1],
                        block.first()[1] + spot.line % block.size()[1],
                        block.first()[2] + spot.column};
      std::int64_t corner =
          place_of(window_start(depth, output[0]), window_start(height, output[1]),
                   window_start(width, output[2]));
      for (std::int64_t lane = 0; lane < count; ++lane, ++output[2], corner += width.stride) {
        const std::int64_t tap = taps[lane] >= 0 ? taps[lane] : first_tap_inside(output);
        indices[spot.output + lane] = tap >= 0 ? first_index + corner + distances_[tap] : -1;
      }
    }
  }

  /// -1 if the window holds only padding.
  std::int64_t first_tap_inside(const PerAxis& output) const {
    std::int64_t tap = 0;
    for (std::size_t axis = 0; axis < output.size(); ++axis) {
      const IndexRange taps = taps_inside(blocks_.axes[axis], output[axis]);
      if (taps.size() == 0) return -1;
      tap = tap * blocks_.axes[axis].kernel + taps.first;
    }
    return tap;
  }

  PoolOp op_;
  bool with_indices_;
  PlaneBlocks blocks_;
  std::vector<std::int32_t> offsets_;
  /// Of each tap from the first, in the input.
  std::vector<std::int64_t> distances_;
  std::int64_t units_;
  std::int64_t units_per_task_;
};

Kernel pool_of_planes(const PoolProblem& problem, const PlaneBlocks& blocks) {
  const PlanePool pool(problem, blocks);
  return {.name = "pool-planes", .run = pool, .tasks = pool.tasks()};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(pool_of_planes);

std::optional<Kernel> prepare_pool_of_planes(const PoolProblem& problem) {
  if (problem.channels != 1 || problem.type != DType::Float32 || problem.op == PoolOp::Lp ||
      (problem.with_indices && problem.column_major_indices)) {
    return {};
  }
  const std::optional<PlaneBlocks> blocks = PlaneBlocks::plan(problem.window, 1);
  if (!blocks) return {};
  return HWY_DYNAMIC_DISPATCH(pool_of_planes)(problem, *blocks);
}

}  // namespace minirt::cpu
#endif
