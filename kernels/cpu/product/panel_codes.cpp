// Packs weights that are narrower than float32, and leaves them so.

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/convert.h"
#include "core/dtype.h"
#include "core/memory.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/product/panels.h"

namespace minirt::cpu {
namespace {

constexpr std::int64_t kWordBytes = 4;

/// The outputs that one panel holds.
struct Columns {
  std::int64_t first;
  std::int64_t count;
  std::int64_t width;
};

/// Writes a panel's codes as CodeLayout has them, with `bits` bits for each, over zeros.
class CodeWriter {
 public:
  CodeWriter(const Weights& weights, Columns columns, int bits)
      : codes_(&weights.codes),
        inputs_(weights.inputs()),
        columns_(columns),
        bits_(bits),
        mask_((1U << weights.format->bits()) - 1),
        flip_(code_sign_bit(weights.codes.type)),
        has_words_(weights.taps() == 1 && codes_->input_stride == 1 && codes_->bits() == bits &&
                   weights.format->bits() == bits && bits <= 8 &&
                   codes_->output_stride * bits % 8 == 0) {}

  /// `first` begins a unit.
  void write(std::int64_t first, std::int64_t end, std::byte* target) const {
    if (has_words_) {
      const std::int64_t words = (end - first) * bits_ / 32;
      copy_words(first, words, target);
      first += words * 32 / bits_;
      target += words * columns_.width * kWordBytes;
    }
    for (; first < end; first += kBand, target += kBand * bits_ / 8 * columns_.width) {
      const std::int64_t steps = std::min(kBand, end - first);
      Band band;
      read_band(first, steps, band);
      write_band(band, steps, target);
    }
  }

 private:
  static constexpr std::int64_t kBand = 64;
  /// By column, and then by step.
  using Band = std::array<std::array<std::uint16_t, kBand>, kMostPanelWidth>;

  /// Where the file has the codes of an output side by side, it has the very words of a lane.
  void copy_words(std::int64_t first, std::int64_t words, std::byte* target) const {
    const std::uint32_t flips = flip_ * (~0U / mask_);
    const auto* bytes = static_cast<const char*>(codes_->memory.raw_data());
    const std::int64_t row_bytes = columns_.width * kWordBytes;
    for (std::int64_t column = 0; column < columns_.count; ++column) {
      const char* source =
          bytes + ((columns_.first + column) * codes_->output_stride + first) * bits_ / 8;
      for (std::int64_t index = 0; index < words; ++index) {
        std::uint32_t word = 0;
        std::memcpy(&word, source + index * kWordBytes, kWordBytes);
        word ^= flips;
        std::memcpy(target + index * row_bytes + column * kWordBytes, &word, kWordBytes);
      }
    }
  }

  void read_band(std::int64_t first, std::int64_t steps, Band& band) const {
    const std::int64_t stride = codes_->output_stride;
    std::array<std::int64_t, kBand> starts;
    for (std::int64_t step = 0, input = first % inputs_, tap = first / inputs_; step < steps;
         ++step) {
      starts[step] = columns_.first * stride + input * codes_->input_stride + tap;
      if (++input == inputs_) input = 0, ++tap;
    }
    codes_->visit([&, mask = mask_, flip = flip_, count = columns_.count](auto bits_at) {
      const auto read = [&](std::int64_t step, std::int64_t column) {
        band[column][step] = (bits_at(starts[step] + column * stride) & mask) ^ flip;
      };
      // The inner loop follows the memory.
      for (std::int64_t step = 0; stride == 1 && step < steps; ++step) {
        for (std::int64_t column = 0; column < count; ++column) read(step, column);
      }
      for (std::int64_t column = 0; stride != 1 && column < count; ++column) {
        for (std::int64_t step = 0; step < steps; ++step) read(step, column);
      }
    });
  }

  void write_band(const Band& band, std::int64_t steps, std::byte* target) const {
    const std::int64_t width = columns_.width;
    const int bits = bits_;
    for (std::int64_t column = 0; column < columns_.count; ++column) {
      const auto& codes = band[column];
      if (bits == 16) {
        auto* halves = reinterpret_cast<std::uint16_t*>(target) + column;
        for (std::int64_t step = 0; step < steps; ++step) halves[step * width] = codes[step];
        continue;
      }
      std::byte* place = target + column * kWordBytes;
      for (std::int64_t step = 0; step < steps; place += width * kWordBytes) {
        std::uint32_t word = 0;
        for (int shift = 0; shift < 32 && step < steps; shift += bits) {
          word |= static_cast<std::uint32_t>(codes[step++]) << shift;
        }
        std::memcpy(place, &word, kWordBytes);
      }
    }
  }

  const StoredArray* codes_;
  std::int64_t inputs_;
  Columns columns_;
  int bits_;
  std::uint32_t mask_;
  std::uint32_t flip_;
  bool has_words_;
};

void plan_panels(Panels& panels, std::int64_t panel_bytes) {
  panels.panel_bytes = panel_bytes;
  panels.group_bytes = panels.per_group() * panel_bytes;
  panels.bytes = panels.shape.groups * panels.group_bytes;
}

/// Calls `fill(panel, columns)` in parallel for each of a part's panels, once it is cleared.
template <typename Fill>
void fill_panels(const Weights& part, std::int64_t first, Panels& panels, const Fill& fill) {
  const std::int64_t outputs = part.outputs() / panels.shape.groups;
  const std::int64_t per_group = divide_up(outputs, panels.width);
  const std::int64_t count = panels.shape.groups * per_group;
  const std::int64_t per_task = divide_up(1 << 15, panels.panel_bytes);
  parallel_for(divide_up(count, per_task), [&](std::int64_t task) {
    for (std::int64_t at = task * per_task; at < std::min(count, (task + 1) * per_task); ++at) {
      std::byte* panel = panels.memory.get() + (first + at) * panels.panel_bytes;
      std::memset(panel, 0, panels.panel_bytes);
      const std::int64_t column = at % per_group * panels.width;
      fill(panel, Columns{at / per_group * outputs + column,
                          std::min(panels.width, outputs - column), panels.width});
    }
  });
}

DType parameter_type(const StoredArray& array) {
  if (!array.has_value()) return DType::Undefined;
  return is_floating(array.type) && dtype_bits(array.type) == 16 ? array.type : DType::Float32;
}

/// Scales are a fifth of what a product reads of 4-bit weights. Quantizers write float32 for those
/// that they took from a checkpoint of 16 bits, which then holds them without loss.
DType scale_type(const StoredArray& scales) {
  if (scales.type != DType::Float32) return parameter_type(scales);
  bool fits_float16 = true;
  bool fits_bfloat16 = true;
  for (const float scale : scales.memory.data<float>()) {
    const auto bits = std::bit_cast<std::uint32_t>(scale);
    const float size = std::abs(scale);
    fits_bfloat16 &= (bits & 0xffff) == 0;
    fits_float16 &= (bits & 0x1fff) == 0 && (size == 0 || (size >= 0x1p-14F && size < 0x1p16F));
    if (!fits_float16 && !fits_bfloat16) return DType::Float32;
  }
  return fits_bfloat16 ? DType::BFloat16 : DType::Float16;
}

std::int64_t row_bytes(DType type, std::int64_t width) {
  return type != DType::Undefined ? static_cast<std::int64_t>(dtype_size(type)) * width : 0;
}

CodeLayout choose_layout(const Weights& weights, std::int64_t width) {
  const WeightFormat& format = *weights.format;
  const StoredArray& zeros = weights.zeros;
  const std::int64_t depth = weights.inputs() * weights.taps();
  CodeLayout layout = {.depth = depth,
                       .block = weights.blocks() > 1
                                    ? weights.block
                                    : round_up(depth, steps_per_unit(format.bits())),
                       .scale_type = scale_type(weights.scales),
                       .values = format.values.data()};
  if (zeros.output_stride == 0 && zeros.input_stride == 0) {
    if (zeros.has_value()) zeros.read(0, {&layout.zero, 1});
    layout.zero += static_cast<float>(code_sign_bit(format.code_type));
  } else if (format.is_integer() && zeros.type == format.code_type) {
    layout.zero_type = DType::UInt8;
  } else {
    layout.zero_type =
        code_sign_bit(format.code_type) != 0 ? DType::Float32 : parameter_type(zeros);
  }
  layout.zeros_offset = row_bytes(layout.scale_type, width);
  layout.codes_offset = layout.zeros_offset + row_bytes(layout.zero_type, width);
  layout.block_bytes = layout.codes_offset + layout.block * format.bits() / 8 * width;
  layout.panel_bytes = weights.blocks() * layout.codes_offset +
                       round_up(depth, steps_per_unit(format.bits())) * format.bits() / 8 * width;
  return layout;
}

/// Writes a row in each block, from `target` on.
void write_parameters(const StoredArray& array, float addend, DType type, const CodeLayout& layout,
                      Columns columns, std::byte* target) {
  if (type == DType::Undefined) return;
  const std::int64_t blocks = divide_up(layout.depth, layout.block);
  const ChargedArray<float> numbers((columns.count + 1) * blocks);
  const std::span<float> line = numbers.last(blocks);
  for (std::int64_t column = 0; column < columns.count; ++column) {
    array.read(columns.first + column, line);
    for (std::int64_t block = 0; block < blocks; ++block) {
      numbers[block * columns.count + column] = addend != 0 ? line[block] + addend : line[block];
    }
  }
  for (std::int64_t block = 0; block < blocks; ++block) {
    convert_elements(DType::Float32, &numbers[block * columns.count], type,
                     target + block * layout.block_bytes, columns.count);
  }
}

/// Takes each column's least code from the others, and fills in the panel's first two rows. Returns
/// by how much the codes of a column differ at most.
int center_columns(const Weights& weights, Columns columns, std::uint8_t* panel) {
  const std::int64_t depth = weights.inputs() * weights.taps();
  const std::int64_t stride = columns.width * kStepBytes;
  int spread = 0;
  for (std::int64_t column = 0; column < columns.count; ++column) {
    std::uint8_t* header = panel + column * kStepBytes;
    const auto code = [&](std::int64_t step) -> std::uint8_t& {
      return header[(2 + step / kStepBytes) * stride + step % kStepBytes];
    };
    std::uint8_t least = 255;
    std::uint8_t most = 0;
    std::uint32_t sum = 0;  // As every sum here, it may wrap around.
    for (std::int64_t step = 0; step < depth; ++step) {
      least = std::min(least, code(step));
      most = std::max(most, code(step));
      sum += code(step);
    }
    for (std::int64_t step = 0; least != 0 && step < depth; ++step) code(step) -= least;
    spread = std::max(spread, most - least);

    float zero = 0;
    if (weights.zeros.has_value()) weights.zeros.read(columns.first + column, {&zero, 1});
    const std::uint32_t center =
        static_cast<std::int32_t>(zero) + code_sign_bit(weights.codes.type);
    const std::uint32_t least_weight = least - center;
    sum -= center * static_cast<std::uint32_t>(depth);
    std::memcpy(header, &least_weight, kStepBytes);
    std::memcpy(header + stride, &sum, kStepBytes);
  }
  return spread;
}

}  // namespace

bool try_plan_codes(const Weights& weights, Panels& panels) {
  const int bits = weights.format->bits();
  if (bits == 32 || panels.shape.has_narrow_groups(*panels.kernels)) return false;
  const CodeLayout layout = choose_layout(weights, panels.width);
  const bool is_smaller = std::cmp_less(panels.per_group() * layout.panel_bytes,
                                        panels.shape.group_floats(*panels.kernels) * sizeof(float));
  if (layout.block % steps_per_unit(bits) != 0 || !is_smaller) return false;

  panels.codec = &codec_for(*weights.format);
  panels.layout = layout;
  plan_panels(panels, layout.panel_bytes);
  if (weights.allows_rounded_input && weights.format->is_integer() && group_steps(layout) != 0) {
    panels.rounded_kernels = &rounded_kernels(bits);
    panels.bytes += RoundedGroup::kSteps * panels.width;  // For a last group that is not whole.
  }
  return true;
}

void fill_codes(const Weights& part, std::int64_t first, Panels& panels) {
  const CodeLayout& layout = panels.layout;
  const auto sign_bit = static_cast<float>(code_sign_bit(part.codes.type));
  fill_panels(part, first, panels, [&](std::byte* panel, Columns columns) {
    write_parameters(part.scales, 0, layout.scale_type, layout, columns, panel);
    write_parameters(part.zeros, sign_bit, layout.zero_type, layout, columns,
                     panel + layout.zeros_offset);
    const CodeWriter writer(part, columns, part.format->bits());
    for (std::int64_t block = 0; block < part.blocks(); ++block) {
      writer.write(block * layout.block, std::min(layout.depth, (block + 1) * layout.block),
                   panel + block * layout.block_bytes + layout.codes_offset);
    }
  });
}

void plan_bytes(Panels& panels) {
  panels.integer_kernels = &integer_kernels();
  panels.width = panels.integer_kernels->panel_width;
  panels.integer_steps = round_up(divide_up(panels.shape.depth(), kStepBytes), 2);
  plan_panels(panels, (panels.integer_steps + 2) * panels.width * kStepBytes);
}

void fill_bytes(const Weights& part, std::int64_t first, Panels& panels) {
  std::atomic<bool> are_narrow = panels.are_narrow;
  fill_panels(part, first, panels, [&](std::byte* panel, Columns columns) {
    CodeWriter(part, columns, 8)
        .write(0, panels.shape.depth(), panel + 2 * panels.width * kStepBytes);
    if (center_columns(part, columns, reinterpret_cast<std::uint8_t*>(panel)) > 128) {
      are_narrow = false;
    }
  });
  panels.are_narrow = are_narrow;
}

}  // namespace minirt::cpu
