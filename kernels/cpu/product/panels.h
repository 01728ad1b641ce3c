#pragma once

// Weights as the CPU's products read them.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/weights/weights.h"
#include "kernels/cpu/product/bfloat16_tile.h"
#include "kernels/cpu/product/codecs.h"
#include "kernels/cpu/product/gemm_integer_tile.h"
#include "kernels/cpu/product/gemm_tile.h"
#include "kernels/cpu/product/rounded_tile.h"
#include "kernels/product_problems.h"

namespace minirt::cpu {

/// On any instruction set. Every width divides it.
constexpr std::int64_t kMostPanelWidth = 64;

struct FilterShape {
  std::int64_t groups;
  /// Per group.
  std::int64_t outputs;
  std::int64_t inputs;
  std::int64_t taps;

  std::int64_t depth() const { return taps * inputs; }
  /// Whether whole groups fill a vector, as depthwise ones do.
  bool has_narrow_groups(const TileKernels& kernels) const {
    return groups > 1 && outputs == inputs && kernels.lanes % inputs == 0;
  }
  /// The floats of one group's panels, and of all that pack_floats writes.
  std::int64_t group_floats(const TileKernels& kernels) const {
    return depth() * round_up(outputs, kernels.lanes);
  }
  std::int64_t floats(const TileKernels& kernels) const {
    return has_narrow_groups(kernels) ? depth() * round_up(groups * inputs, kernels.lanes)
                                      : groups * group_floats(kernels);
  }
};

/// Each group is a matrix with a column for each output, and a row for each tap and input, in that
/// order. It is cut into panels, which hold floats as TileProduct describes them, codes as
/// CodeLayout does, pairs as Bfloat16Kernels does, or bytes as IntegerProduct does.
struct Panels final : PackedWeights {
  explicit Panels(const FilterShape& filters) : shape(filters) {}

  const std::byte* at(std::int64_t group, std::int64_t panel) const {
    return memory.get() + group * group_bytes + panel * panel_bytes;
  }
  const float* floats(std::int64_t group) const {
    return reinterpret_cast<const float*>(at(group, 0));
  }
  bool holds_floats() const {
    return codec == nullptr && integer_kernels == nullptr && bfloat16_kernels == nullptr;
  }
  std::int64_t per_group() const { return divide_up(shape.outputs, width); }

  /// For codes: writes some steps of some columns, from a panel's first on, as panels of floats
  /// with that many rows. It may write up to kDecodeSlack floats more.
  void decode(std::int64_t group, std::int64_t column, std::int64_t columns,
              std::int64_t first_step, std::int64_t steps, float* target) const;
  /// For a matrix of floats or codes. Uses the thread's scratch memory.
  void read_column(std::int64_t column, float* target) const;

  static constexpr std::int64_t kDecodeSlack = steps_per_unit(2) * kMostPanelWidth;

  FilterShape shape;
  const TileKernels* kernels = &tile_kernels();
  /// The columns of a panel.
  std::int64_t width = kernels->panel_width;
  std::int64_t panel_bytes = 0;
  std::int64_t group_bytes = 0;
  /// Of the memory, which is taken once the panels are planned.
  std::int64_t bytes = 0;
  std::shared_ptr<std::byte> memory;

  /// Set for codes.
  const Codec* codec = nullptr;
  CodeLayout layout;
  /// Set as well, if products round their rows to bytes.
  const RoundedKernels* rounded_kernels = nullptr;

  /// Set for pairs of bfloat16.
  const Bfloat16Kernels* bfloat16_kernels = nullptr;

  /// Set for bytes.
  const IntegerKernels* integer_kernels = nullptr;
  std::int64_t integer_steps = 0;
  /// Whether the weights of each column differ by at most 128.
  bool are_narrow = true;
};

/// Only the driver reads such weights. They may be null.
inline bool holds_bfloat16(const PackedWeights* weights) {
  return weights != nullptr && static_cast<const Panels*>(weights)->bfloat16_kernels != nullptr;
}

/// A table that only has rows picked from it, and so stays as it is.
struct StoredRows final : PackedWeights {
  explicit StoredRows(Weights table) : weights(std::move(table)) { kind = WeightUse::Kind::Lookup; }

  Weights weights;
};

/// Packs k x n elements, on the calling thread, into k * round_up(n, lanes) floats.
void pack_panels(const TileKernels& kernels, MatrixView b, std::int64_t k, std::int64_t n,
                 float* target);

/// Packs filters that have an output in each row. Those of narrow groups get the axes (tap,
/// distance, input channel), in whole vectors.
void pack_floats(const TileKernels& kernels, const FilterShape& shape, MatrixView filters,
                 float* target);

// Each of these kinds of panels is first planned, and then filled with one part of the weights
// after another. `first` is the panel at which a part begins.

/// False, having done nothing, if the weights have no CodeLayout that is smaller than floats.
bool try_plan_codes(const Weights& weights, Panels& panels);
void fill_codes(const Weights& part, std::int64_t first, Panels& panels);

void plan_bytes(Panels& panels);
void fill_bytes(const Weights& part, std::int64_t first, Panels& panels);

}  // namespace minirt::cpu
