#include "kernels/cpu/product/panels.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/memory.h"
#include "core/weights/arena.h"
#include "core/weights/parts.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/prepare.h"

namespace minirt::cpu {
namespace {

void pack_narrow_groups(const TileKernels& kernels, const FilterShape& shape, MatrixView filters,
                        float* target) {
  const std::int64_t size = shape.inputs;
  const std::int64_t channels = shape.groups * size;
  const std::int64_t padded = round_up(channels, kernels.lanes);
  for (std::int64_t tap = 0; tap < shape.taps; ++tap) {
    for (std::int64_t distance = 0; distance < size; ++distance, target += padded) {
      for (std::int64_t input = 0; input < channels; ++input) {
        target[input] = filters.from(input ^ distance, input & (size - 1)).data[tap];
      }
      std::fill(target + channels, target + padded, 0.0F);
    }
  }
}

void plan_floats(Panels& panels) {
  constexpr std::int64_t kFloat = sizeof(float);
  panels.panel_bytes = panels.shape.depth() * panels.width * kFloat;
  panels.group_bytes = panels.shape.group_floats(*panels.kernels) * kFloat;
  panels.bytes = panels.shape.floats(*panels.kernels) * kFloat;
}

void fill_floats(const Weights& part, std::int64_t first, Panels& panels) {
  const bool has_floats = part.codes.type == DType::Float32;
  const StoredArray codes =
      has_floats ? part.codes : Weights::of(part.decoded(DType::Float32)).codes;
  FilterShape shape = panels.shape;
  shape.outputs = part.outputs() / shape.groups;
  pack_floats(*panels.kernels, shape,
              {codes.memory.data<float>().data(), codes.output_stride, codes.input_stride},
              reinterpret_cast<float*>(panels.memory.get() + first * panels.panel_bytes));
}

/// False, having done nothing, for weights that are quantized, or too few to gain. Every panel is
/// whole, so most of its columns must be of use.
bool try_plan_bfloat16(const Weights& weights, Panels& panels) {
  constexpr std::int64_t kLeastInputs = 16;
  const FilterShape& shape = panels.shape;
  if (!weights.allows_bfloat16 || weights.format->bits() < 16 || shape.inputs < kLeastInputs ||
      3 * shape.outputs < 2 * panels.per_group() * panels.width ||
      shape.has_narrow_groups(*panels.kernels)) {
    return false;
  }
  panels.bfloat16_kernels = &bfloat16_kernels();
  panels.panel_bytes = divide_up(shape.depth(), 2) * panels.width * std::int64_t{sizeof(float)};
  panels.group_bytes = panels.per_group() * panels.panel_bytes;
  panels.bytes = shape.groups * panels.group_bytes;
  return true;
}

void fill_bfloat16(const Weights& part, std::int64_t first, Panels& panels) {
  Panels wide(panels.shape);
  wide.shape.outputs = part.outputs() / wide.shape.groups;
  plan_floats(wide);
  wide.memory = allocate(wide.bytes);
  fill_floats(part, 0, wide);
  parallel_for(wide.shape.groups * wide.per_group(), [&](std::int64_t task) {
    const std::int64_t group = task / wide.per_group();
    const std::int64_t panel = task % wide.per_group();
    const std::int64_t columns = std::min(wide.width, wide.shape.outputs - panel * wide.width);
    std::byte* target =
        panels.memory.get() + group * panels.group_bytes + (first + panel) * panels.panel_bytes;
    panels.bfloat16_kernels->round_panel(reinterpret_cast<const float*>(wide.at(group, panel)),
                                         wide.shape.depth(), round_up(columns, wide.kernels->lanes),
                                         reinterpret_cast<float*>(target));
  });
}

}  // namespace

void pack_panels(const TileKernels& kernels, MatrixView b, std::int64_t k, std::int64_t n,
                 float* target) {
  // Where rows are contiguous, a few at a time go to all panels, so that b is read in order.
  const std::int64_t band = b.column_stride == 1 ? kFloatsPerLine : k;
  for (std::int64_t step = 0; step < k; step += band) {
    for (std::int64_t column = 0; column < n; column += kernels.panel_width) {
      const std::int64_t columns = std::min(kernels.panel_width, n - column);
      const std::int64_t width = (columns + kernels.lanes - 1) & -kernels.lanes;
      kernels.copy(b.from(step, column), std::min(band, k - step), columns,
                   target + column * k + step * width, width);
    }
  }
}

void pack_floats(const TileKernels& kernels, const FilterShape& shape, MatrixView filters,
                 float* target) {
  if (shape.has_narrow_groups(kernels)) return pack_narrow_groups(kernels, shape, filters, target);
  constexpr std::int64_t kRowPiece = 256;
  const std::int64_t depth = shape.depth();
  const std::int64_t piece =
      filters.row_stride == 1 && shape.taps == 1 ? kRowPiece : kernels.panel_width;
  const std::int64_t pieces = divide_up(shape.outputs, piece);
  const auto pack_piece = [&](std::int64_t group, std::int64_t column) {
    const std::int64_t columns = std::min(piece, shape.outputs - column);
    const MatrixView source = filters.from(group * shape.outputs + column, 0).transposed();
    float* panel = target + group * shape.group_floats(kernels) + column * depth;
    if (shape.taps == 1) return pack_panels(kernels, source, depth, columns, panel);
    const std::int64_t width = round_up(columns, kernels.lanes);
    for (std::int64_t input = 0; input < shape.inputs; ++input) {
      kernels.copy({source.from(input, 0).data, 1, source.column_stride}, shape.taps, columns,
                   panel + input * width, shape.inputs * width);
    }
  };
  const std::int64_t count = shape.groups * pieces;
  const std::int64_t per_task = divide_up(1 << 15, (depth + 1) * piece);
  parallel_for(divide_up(count, per_task), [&](std::int64_t task) {
    for (std::int64_t at = task * per_task; at < std::min(count, (task + 1) * per_task); ++at) {
      pack_piece(at / pieces, at % pieces * piece);
    }
  });
}

void Panels::decode(std::int64_t group, std::int64_t column, std::int64_t columns,
                    std::int64_t first_step, std::int64_t steps, float* target) const {
  for (std::int64_t done = 0; done < columns; done += width) {
    codec->decode(layout, at(group, (column + done) / width), first_step, steps,
                  target + done * steps, round_up(std::min(width, columns - done), kernels->lanes));
  }
}

void Panels::read_column(std::int64_t column, float* target) const {
  constexpr std::int64_t kBand = 64;
  const std::int64_t first = column / width * width;
  const std::int64_t stride = round_up(std::min(width, shape.outputs - first), kernels->lanes);
  auto* room =
      reinterpret_cast<float*>(thread_scratch((kBand * width + kDecodeSlack) * sizeof(float)));
  for (std::int64_t step = 0; step < shape.inputs; step += kBand) {
    const std::int64_t steps = std::min(kBand, shape.inputs - step);
    if (codec != nullptr) decode(0, first, stride, step, steps, room);
    const float* rows = codec != nullptr ? room : floats(0) + first * shape.inputs + step * stride;
    for (std::int64_t row = 0; row < steps; ++row) {
      target[step + row] = rows[row * stride + column - first];
    }
  }
}

std::shared_ptr<const PackedWeights> pack(Weights weights, const WeightUse& use,
                                          WeightArena* arena) {
  if (use.kind == WeightUse::Kind::Lookup) return std::make_shared<StoredRows>(std::move(weights));
  auto panels = std::make_shared<Panels>(
      FilterShape{use.groups, weights.outputs() / use.groups, weights.inputs(), weights.taps()});
  panels->kind = use.kind;
  auto* fill = fill_codes;
  if (use.kind == WeightUse::Kind::ByteProduct) {
    plan_bytes(*panels);
    fill = fill_bytes;
  } else if (try_plan_bfloat16(weights, *panels)) {
    fill = fill_bfloat16;
  } else if (!try_plan_codes(weights, *panels)) {
    plan_floats(*panels);
    fill = fill_floats;
  }
  std::vector<Weights> parts;
  if (use.spares_memory && use.groups == 1) {
    parts = split_by_outputs(std::move(weights), kMostPanelWidth);
  } else {
    parts.push_back(std::move(weights));
  }
  panels->memory = arena != nullptr ? arena->take(panels->bytes) : allocate(panels->bytes);
  std::int64_t first = 0;
  for (Weights& part : parts) {
    fill(part, first, *panels);
    first += part.outputs() / panels->width;
    give_back(part);
  }
  return panels;
}

}  // namespace minirt::cpu
