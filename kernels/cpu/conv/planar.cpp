// Convolutions of an input that has a plane for each channel.

#include <algorithm>
#include <array>
#include <utility>

#include "core/format.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/planes.h"
#include "kernels/cpu/conv/conv.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/planar.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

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

/// A block's product, whose depth runs over the taps and the inputs.
struct BlockProduct {
  const PaddedBlock* block;
  std::span<const std::int32_t> offsets;
  /// A row for each step of the depth.
  const float* filters;
  std::int64_t filter_stride;
  /// From the first of the channels on, and from the block's corner.
  TileOutput y;
};

/// For a result in planes, with pixels in the lanes. The first addend has a bias for each plane.
template <int kPlanes, typename Access>
HWY_NOINLINE void multiply_into_planes(const BlockProduct& shared_product, Access access) {
  constexpr int kSpots = kPlanes == 1 ? 8 : kPlanes == 2 ? 4 : 3;
  const BlockProduct product = shared_product;  // No store can change a copy.
  const TileOutput& y = product.y;
  const std::span<const Spot> all = product.block->spots();
  const float* const copy = product.block->data();
  PaddedBlock::Lookahead ahead = product.block->lookahead();
  Pace pace;
  for (std::size_t done = 0; done < all.size(); done += kSpots) {
    pace.add(std::ssize(product.offsets));
    const Spot* spots = all.data() + done;
    ahead.fetch(kSpots);
    const float* inputs[kSpots];
    tile::Sums<kPlanes, kSpots> sums;
    HWY_UNROLL(8)
    for (int spot = 0; spot < kSpots; ++spot) inputs[spot] = copy + spots[spot].input;
    HWY_UNROLL(12)
    for (int index = 0; index < kPlanes * kSpots; ++index) {
      const float* bias = y.addends[0].data;
      sums[index] = hn::Set(kFloats, bias != nullptr ? bias[index / kSpots] : 0);
    }
    const float* filter = product.filters;
    for (const std::int64_t offset : product.offsets) {
      Vector values[kSpots];
      HWY_UNROLL(8)
      for (int spot = 0; spot < kSpots; ++spot) {
        values[spot] = WholeVector::load(inputs[spot] + offset);
      }
      HWY_UNROLL(12)
      for (int index = 0; index < kPlanes * kSpots; ++index) {
        sums[index] = hn::MulAdd(hn::Set(kFloats, filter[index / kSpots]), values[index % kSpots],
                                 sums[index]);
      }
      filter += product.filter_stride;
    }
    if (const auto& [addend, stride] = y.addends[1]; addend != nullptr) {
      HWY_UNROLL(12)
      for (int index = 0; index < kPlanes * kSpots; ++index) {
        const float* place = addend + index / kSpots * stride + spots[index % kSpots].output;
        sums[index] = hn::Add(sums[index], access.load(place));
      }
    }
    sums.activate(y);
    HWY_UNROLL(12)
    for (int index = 0; index < kPlanes * kSpots; ++index) {
      access.store(sums[index],
                   y.data + index / kSpots * y.row_stride + spots[index % kSpots].output);
    }
  }
}

template <int kPlanes>
void multiply_into_planes(const BlockProduct& product) {
  const std::int64_t width = product.block->size()[2];
  if (width >= kLanes) return multiply_into_planes<kPlanes>(product, WholeVector{});
  multiply_into_planes<kPlanes>(product, tile::FirstLanes{width});
}

/// For a channels-last result, with the channels of one panel in the lanes.
template <int kVectors>
void multiply_into_pixels(const BlockProduct& shared_product, std::int64_t channels) {
  const BlockProduct product = shared_product;
  const float* const copy = product.block->data();
  for (const Spot& spot : product.block->spots()) {
    tile::Sums<kTileRows, kVectors> sums;
    sums.clear();
    const float* const inputs = copy + spot.input;
    const float* filter = product.filters;
    for (const std::int64_t offset : product.offsets) {
      Vector weights[kVectors];
      HWY_UNROLL(4)
      for (int vector = 0; vector < kVectors; ++vector, filter += kLanes) {
        weights[vector] = WholeVector::load(filter);
      }
      HWY_UNROLL(24)
      for (int index = 0; index < kTileRows * kVectors; ++index) {
        sums[index] = hn::MulAdd(hn::Set(kFloats, inputs[offset + index / kVectors]),
                                 weights[index % kVectors], sums[index]);
      }
    }
    if (channels == kVectors * kLanes) {
      sums.finish(product.y, spot.output, 0);
    } else {
      sums.finish(product.y, spot.output, 0, tile::FirstLanes{channels % kLanes});
    }
  }
}

template <int... kIndex>
constexpr auto list_panel_widths(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&multiply_into_pixels<kIndex + 1>...};
}

class PlanarConv {
 public:
  PlanarConv(const ConvProblem& problem, const FilterShape& shape, const TileKernels& kernels,
             const PlaneBlocks& blocks)
      : kernels_(&kernels),
        shape_(shape),
        blocks_(blocks),
        offsets_(blocks.tap_offsets()),
        gives_planes_(problem.output_layout == ImageLayout::Planes),
        units_(problem.batch * shape.groups * blocks.count()) {
    const std::int64_t work = blocks.block_size() * shape.outputs * (shape.depth() + 8);
    units_per_task_ = divide_up(kLanes << 15, work + 1024);
  }

  std::int64_t tasks() const { return divide_up(units_, units_per_task_); }

  void operator()(const ConvArrays& arrays) const {
    parallel_for(tasks(), [&](std::int64_t task) {
      convolve(arrays, {task * units_per_task_, std::min(units_, (task + 1) * units_per_task_)});
    });
  }

 private:
  /// A unit is one block of one group of one image.
  void convolve(const ConvArrays& arrays, IndexRange units) const {
    PaddedBlock block(blocks_, gives_planes_ ? kLanes : kTileRows, 0,
                      gives_planes_ ? shape_.depth() * shape_.outputs : 0);
    std::int64_t part = units.first % blocks_.count();
    std::int64_t image_group = units.first / blocks_.count();
    std::int64_t group = image_group % shape_.groups;
    for (std::int64_t unit = units.first; unit < units.end; ++unit) {
      block.load(part, arrays.x + image_group * shape_.inputs * blocks_.input_size());
      if (gives_planes_) {
        if (unit == units.first || (part == 0 && shape_.groups > 1)) {
          unpack_filters(arrays.filters, group, block.spare());
        }
        write_planes(arrays, block, image_group * shape_.outputs, group);
      } else {
        write_pixels(arrays, block, image_group * blocks_.output_size());
      }
      if (++part < blocks_.count()) continue;
      part = 0;
      ++image_group;
      if (++group == shape_.groups) group = 0;
    }
  }

  /// Makes a dense matrix of one group's filters, from either layout of pack_floats.
  void unpack_filters(const float* packed, std::int64_t group, float* target) const {
    const auto [groups, outputs, inputs, taps] = shape_;
    if (shape_.has_narrow_groups(*kernels_)) {
      const std::int64_t stride = round_up(groups * inputs, kLanes);
      packed += group * inputs;
      for (std::int64_t tap = 0; tap < taps; ++tap, packed += inputs * stride) {
        for (std::int64_t input = 0; input < inputs; ++input) {
          for (std::int64_t output = 0; output < outputs; ++output) {
            *target++ = packed[(input ^ output) * stride + input];
          }
        }
      }
      return;
    }
    packed += group * shape_.group_floats(*kernels_);
    for (std::int64_t first = 0; first < outputs; first += tile::kPanelWidth) {
      const std::int64_t count = std::min(tile::kPanelWidth, outputs - first);
      for (std::int64_t step = 0; step < taps * inputs; ++step, packed += round_up(count, kLanes)) {
        float* row = target + step * outputs + first;
        for (std::int64_t column = 0; column < count; ++column) row[column] = packed[column];
      }
    }
  }

  void write_planes(const ConvArrays& arrays, const PaddedBlock& block, std::int64_t first_plane,
                    std::int64_t group) const {
    using Multiply = void (*)(const BlockProduct&);
    static constexpr std::array<Multiply, 4> kHeights = {
        multiply_into_planes<1>, multiply_into_planes<2>, multiply_into_planes<3>,
        multiply_into_planes<4>};
    for (std::int64_t done = 0; done < shape_.outputs;) {
      const std::int64_t left = shape_.outputs - done;
      const std::int64_t count = left == 5 || left == 6 ? 3 : std::min<std::int64_t>(left, 4);
      BlockProduct product = {&block, offsets_, block.spare() + done, shape_.outputs,
                              arrays.y.from(first_plane + done, block.corner())};
      if (const float* bias = arrays.y.addends[0].data) {
        product.y.addends[0].data = bias + group * shape_.outputs + done;
      }
      kHeights[count - 1](product);
      if (arrays.epilogue->has_rest()) {
        block.for_each_run([&](std::int64_t start, std::int64_t pixels) {
          arrays.finish({first_plane + done, count, start, pixels});
        });
      }
      done += count;
    }
  }

  void write_pixels(const ConvArrays& arrays, const PaddedBlock& block,
                    std::int64_t first_pixel) const {
    static constexpr auto kWidths =
        list_panel_widths(std::make_integer_sequence<int, tile::kPanelVectors>());
    for (std::int64_t first = 0; first < shape_.outputs; first += tile::kPanelWidth) {
      const std::int64_t count = std::min(tile::kPanelWidth, shape_.outputs - first);
      kWidths[(count - 1) / kLanes]({&block, offsets_, arrays.filters + first * shape_.depth(), 0,
                                     arrays.y.from(first_pixel + block.corner(), first)},
                                    count);
      check_interrupt();
    }
    block.for_each_run([&](std::int64_t start, std::int64_t pixels) {
      arrays.finish({first_pixel + start, pixels, 0, shape_.outputs});
    });
  }

  const TileKernels* kernels_;
  FilterShape shape_;
  PlaneBlocks blocks_;
  std::vector<std::int32_t> offsets_;
  bool gives_planes_;
  std::int64_t units_;
  std::int64_t units_per_task_;
};

ConvVariant planar_variant(const ConvProblem& problem, const FilterShape& shape,
                           const TileKernels& kernels, const PlaneBlocks& blocks) {
  const PlanarConv conv(problem, shape, kernels, blocks);
  return {problem.output_layout == ImageLayout::Planes ? "conv-planes" : "conv-from-planes", conv,
          conv.tasks()};
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(planar_variant);

ConvVariant planar_conv(const ConvProblem& problem, const FilterShape& shape,
                        const TileKernels& kernels) {
  const std::optional<PlaneBlocks> blocks = PlaneBlocks::plan(problem.window, shape.inputs);
  if (!blocks ||
      (problem.output_layout != ImageLayout::Planes && blocks->least_width() < kTileRows)) {
    fail(ErrorKind::Unsupported, "such a window cannot slide over planes");
  }
  return HWY_DYNAMIC_DISPATCH(planar_variant)(problem, shape, kernels, *blocks);
}

void choose_layouts(ConvProblem& problem, bool has_planes, bool wants_planes) {
  // The filters of a group must stay in the second-level cache, or else in the first.
  constexpr std::int64_t kMostWeights = 1 << 16;
  constexpr std::int64_t kFewWeights = 1 << 11;
  const Window window(problem.batch, problem.window);
  const FilterShape shape = filter_shape(problem, window);
  if (problem.type != DType::Float32 || window.output_pixels() == 0) return;
  if (holds_bfloat16(problem.packed_filters.get())) return;
  const std::optional<PlaneBlocks> blocks = PlaneBlocks::plan(problem.window, shape.inputs);
  if (!blocks || shape.outputs == 0 || shape.depth() * shape.outputs > kMostWeights) return;

  const std::int64_t width = blocks->least_width();
  const bool fills_lanes = 4 * width >= 3 * round_up(width, blocks->lanes);
  bool gives_planes = false;
  if (shape.has_narrow_groups(tile_kernels())) {
    gives_planes =
        problem.output_channels < 8 ? width >= 4 : has_planes && fills_lanes && width > 8;
  } else if (shape.outputs < (shape.groups > 1 ? 16 : 8)) {
    // A product with one tap gathers no windows, and a change of layout would cost as much as it.
    gives_planes = width >= 4 && (has_planes || shape.taps > 1 || shape.groups > 1);
  } else {
    gives_planes = has_planes && wants_planes && fills_lanes && !problem.may_use_winograd &&
                   shape.depth() * shape.outputs <= kFewWeights;
  }
  // The windows of a network's first layer are too short to be gathered quickly.
  const bool is_first_layer = shape.groups == 1 && shape.inputs <= 4 && shape.depth() <= 256 &&
                              width >= 4 * kTileRows && (has_planes || shape.taps > 1);
  if (gives_planes || is_first_layer) problem.input_layout = ImageLayout::Planes;
  if (gives_planes || (is_first_layer && wants_planes)) problem.output_layout = ImageLayout::Planes;
}

}  // namespace minirt::cpu
#endif
