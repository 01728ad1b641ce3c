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

constexpr std::uint32_t kLeastNormalFloat16 = std::bit_cast<std::uint32_t>(0x1p-14F);

/// The bits that a float32 has and a float16 lacks.
std::uint32_t beyond_float16(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffffff;
  const auto size = std::bit_cast<float>(magnitude);
  // The last place of a number near 0.5 is the least float16.
  const std::uint32_t rounded = std::bit_cast<std::uint32_t>((size + 0.5F) - 0.5F);
  const std::uint32_t is_small = magnitude < kLeastNormalFloat16 ? ~0U : 0;
  return (bits & 0x1fff) | ((magnitude ^ rounded) & is_small) | (size < 0x1p16F ? 0 : 1);
}

/// For a float32 that has no such bits.
std::uint32_t as_float16(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffffff;
  return (bits >> 16 & 0x8000) |
         (magnitude >= kLeastNormalFloat16
              ? ((magnitude - kLeastNormalFloat16) >> 13) + 0x400
              : static_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p24F));
}

/// Writes a panel's codes as CodeLayout has them, with `bits` bits for each, over zeros.
class CodeWriter {
 public:
  /// With `makes_float16`, float32 codes become that, and otherwise bfloat16.
  CodeWriter(const Weights& weights, Columns columns, int bits, bool makes_float16 = false)
      : codes_(&weights.codes),
        inputs_(weights.inputs()),
        columns_(columns),
        bits_(bits),
        mask_((1U << std::min(bits, weights.format->bits())) - 1),
        flip_(code_sign_bit(weights.codes.type)),
        has_words_(weights.taps() == 1 && codes_->input_stride == 1 && codes_->bits() == bits &&
                   weights.format->bits() == bits && bits <= 8 &&
                   codes_->output_stride * bits % 8 == 0),
        has_whole_bytes_(weights.taps() == 1 && bits >= 8),
        makes_float16_(makes_float16 && codes_->bits() == 32) {}

  /// `first` begins a unit.
  void write(std::int64_t first, std::int64_t end, std::byte* target) const {
    if (has_words_) {
      const std::int64_t words = (end - first) * bits_ / 32;
      copy_words(first, words, target);
      first += words * 32 / bits_;
      target += words * columns_.width * kWordBytes;
    }
    if (has_whole_bytes_) {
      if (makes_float16_) {
        return copy_elements<std::uint16_t, 1>(first, end, target,
                                               [](std::uint32_t bits) { return as_float16(bits); });
      }
      const auto code = [mask = mask_, flip = flip_, shift = codes_->bits() == 32 ? 16 : 0](
                            std::uint32_t bits) { return (bits >> shift & mask) ^ flip; };
      return bits_ == 8 ? copy_elements<std::uint8_t, kWordBytes>(first, end, target, code)
                        : copy_elements<std::uint16_t, 1>(first, end, target, code);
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

  /// A lane has `kRun` steps side by side.
  template <typename T, std::size_t kRun, typename Code>
  void copy_elements(std::int64_t first, std::int64_t end, std::byte* target, Code code) const {
    codes_->visit([=, columns = columns_, across = codes_->output_stride,
                   down = codes_->input_stride](auto bits_at) {
      constexpr std::int64_t kAhead = 16;
      for (std::int64_t step = first; step < end; ++step) {
        const std::size_t done = step - first;
        T* row = reinterpret_cast<T*>(target) + done / kRun * kRun * columns.width + done % kRun;
        std::int64_t at = columns.first * across + step * down;
        if (across == 1 && step + kAhead < end) {
          __builtin_prefetch(bits_at.address(at + kAhead * down));
          __builtin_prefetch(bits_at.address(at + kAhead * down + columns.count - 1));
        }
        for (std::int64_t column = 0; column < columns.count; ++column, at += across) {
          row[column * kRun] = static_cast<T>(code(bits_at(at)));
        }
      }
    });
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
  bool has_whole_bytes_;
  bool makes_float16_;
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
    fits_bfloat16 &= (bits & 0xffff) == 0;
    fits_float16 &= beyond_float16(bits) == 0;
    if (!fits_float16 && !fits_bfloat16) return DType::Float32;
  }
  return fits_bfloat16 ? DType::BFloat16 : DType::Float16;
}

std::int64_t row_bytes(DType type, std::int64_t width) {
  return type != DType::Undefined ? static_cast<std::int64_t>(dtype_size(type)) * width : 0;
}

/// Whether `beyond` finds no bit in any of the numbers.
template <typename Beyond>
bool all_fit(std::span<const float> numbers, Beyond beyond) {
  constexpr std::int64_t kPiece = 1 << 16;
  const auto has_long_number = [&](std::int64_t first, std::int64_t count) {
    constexpr std::int64_t kRun = 64;  // The compiler vectorizes loops of a known length.
    const std::int64_t end = std::min(first + count, std::ssize(numbers));
    std::uint32_t bits = 0;
    for (; first + kRun <= end; first += kRun) {
      for (int at = 0; at < kRun; ++at)
        bits |= beyond(std::bit_cast<std::uint32_t>(numbers[first + at]));
    }
    for (; first < end; ++first) bits |= beyond(std::bit_cast<std::uint32_t>(numbers[first]));
    return bits != 0;
  };
  if (has_long_number(0, 1024)) return false;
  std::atomic<bool> fits = true;
  parallel_for(divide_up(std::ssize(numbers), kPiece), [&](std::int64_t piece) {
    if (fits && has_long_number(piece * kPiece, kPiece)) fits = false;
  });
  return fits;
}

/// A float32 export of a 16-bit checkpoint fits in half its size. That changes no number, and
/// halves what a product must read, though many rows take an eighth longer. Encoders, which have
/// many, often come from float16, so that is only for a matrix that outgrows the caches.
const WeightFormat& packed_format(const Weights& weights) {
  const std::int64_t size = weights.shape.size() == 2 ? weights.outputs() * weights.inputs() : 0;
  if (weights.codes.type != DType::Float32 || size < 1 << 16) return *weights.format;
  const std::span<const float> numbers = weights.codes.memory.data<float>();
  if (all_fit(numbers, [](std::uint32_t bits) { return bits & 0xffff; })) {
    return *find_weight_format(dtype_name(DType::BFloat16));
  }
  if (size >= 1 << 22 &&
      all_fit(numbers, [](std::uint32_t bits) { return beyond_float16(bits); })) {
    return *find_weight_format(dtype_name(DType::Float16));
  }
  return *weights.format;
}

CodeLayout choose_layout(const Weights& weights, const WeightFormat& format, std::int64_t width) {
  const StoredArray& zeros = weights.zeros;
  const std::int64_t depth = weights.inputs() * weights.taps();
  CodeLayout layout = {.depth = depth,
                       .block = weights.blocks() > 1
                                    ? weights.block
                                    : round_up(depth, steps_per_unit(format.bits())),
                       .scale_type = scale_type(weights.scales),
                       .bits = format.bits(),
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

/// For those that keep their bits, or their upper ones. Signed codes are made unsigned.
template <typename T>
void copy_parameters(const StoredArray& array, const CodeLayout& layout, Columns columns,
                     std::byte* target) {
  const int bits = dtype_bits(array.type);
  const int shift = std::max<int>(bits - 8 * static_cast<int>(sizeof(T)), 0);
  const std::uint32_t mask = ~0U >> (32 - bits);
  const std::uint32_t flip = code_sign_bit(array.type);
  array.visit([=, across = array.output_stride, down = array.input_stride,
               blocks = divide_up(layout.depth, layout.block),
               block_bytes = layout.block_bytes](auto bits_at) {
    for (std::int64_t block = 0; block < blocks; ++block) {
      T* row = reinterpret_cast<T*>(target + block * block_bytes);
      for (std::int64_t column = 0; column < columns.count; ++column) {
        const std::uint32_t stored = bits_at((columns.first + column) * across + block * down);
        row[column] = static_cast<T>(((stored & mask) ^ flip) >> shift);
      }
    }
  });
}

/// Writes a row in each block, from `target` on.
void write_parameters(const StoredArray& array, float addend, DType type, const CodeLayout& layout,
                      Columns columns, std::byte* target) {
  if (type == DType::Undefined) return;
  const std::int64_t blocks = divide_up(layout.depth, layout.block);
  const bool takes_upper_half = array.type == DType::Float32 && type == DType::BFloat16;
  if (type == DType::UInt8) return copy_parameters<std::uint8_t>(array, layout, columns, target);
  if (addend == 0 && (type == array.type || takes_upper_half)) {
    return type == DType::Float32 ? copy_parameters<std::uint32_t>(array, layout, columns, target)
                                  : copy_parameters<std::uint16_t>(array, layout, columns, target);
  }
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

/// The least, the most and the sum of each column's codes.
struct ColumnRanges {
  ColumnRanges(const std::uint8_t* codes, std::int64_t depth, std::int64_t width) {
    constexpr std::int64_t kRun = 16;  // The compiler vectorizes loops of a known length.
    const std::int64_t stride = width * kStepBytes;
    const std::int64_t whole = depth / kStepBytes;
    least.fill(255);
    for (std::int64_t first = 0; first < stride; first += kRun) {
      std::array<std::uint8_t, kRun> lows;
      lows.fill(255);
      std::array<std::uint8_t, kRun> highs = {};
      std::array<std::uint32_t, kRun> totals = {};
      for (std::int64_t row = 0; row < whole; ++row) {
        for (std::int64_t at = 0; at < kRun; ++at) {
          const std::uint8_t code = codes[row * stride + first + at];
          lows[at] = code < lows[at] ? code : lows[at];
          highs[at] = code > highs[at] ? code : highs[at];
          totals[at] += code;
        }
      }
      for (std::int64_t at = 0; at < kRun; ++at) {
        add((first + at) / kStepBytes, lows[at], highs[at], totals[at]);
        if (at % kStepBytes >= depth % kStepBytes) continue;
        const std::uint8_t code = codes[whole * stride + first + at];
        add((first + at) / kStepBytes, code, code, code);
      }
    }
  }

  void add(std::int64_t column, std::uint8_t low, std::uint8_t high, std::uint32_t total) {
    least[column] = std::min(least[column], low);
    most[column] = std::max(most[column], high);
    sums[column] += total;
  }

  std::array<std::uint8_t, kMostPanelWidth> least;
  std::array<std::uint8_t, kMostPanelWidth> most = {};
  /// As every sum here, they may wrap around.
  std::array<std::uint32_t, kMostPanelWidth> sums = {};
};

/// Takes each column's least code from the others, and fills in the panel's first two rows. Returns
/// by how much the codes of a column differ at most.
int center_columns(const Weights& weights, Columns columns, std::uint8_t* panel) {
  const std::int64_t depth = weights.inputs() * weights.taps();
  const std::int64_t stride = columns.width * kStepBytes;
  const ColumnRanges ranges(panel + 2 * stride, depth, columns.width);
  int spread = 0;
  for (std::int64_t column = 0; column < columns.count; ++column) {
    std::uint8_t* header = panel + column * kStepBytes;
    const std::uint8_t least = ranges.least[column];
    std::uint32_t sum = ranges.sums[column];
    spread = std::max(spread, ranges.most[column] - least);
    for (std::int64_t step = 0; least != 0 && step < depth; step += kStepBytes) {
      // No byte borrows from the next, and those beyond the depth stay 0.
      const std::int64_t missing = std::max<std::int64_t>(step + kStepBytes - depth, 0);
      std::uint8_t* codes = header + (2 + step / kStepBytes) * stride;
      std::uint32_t word = 0;
      std::memcpy(&word, codes, kStepBytes);
      word -= least * (0x01010101U >> 8 * missing);
      std::memcpy(codes, &word, kStepBytes);
    }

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
  const WeightFormat& format = packed_format(weights);
  const int bits = format.bits();
  if (bits == 32 || panels.shape.has_narrow_groups(*panels.kernels)) return false;
  const CodeLayout layout = choose_layout(weights, format, panels.width);
  const bool is_smaller = std::cmp_less(panels.per_group() * layout.panel_bytes,
                                        panels.shape.group_floats(*panels.kernels) * sizeof(float));
  if (layout.block % steps_per_unit(bits) != 0 || !is_smaller) return false;

  panels.codec = &codec_for(format);
  panels.layout = layout;
  plan_panels(panels, layout.panel_bytes);
  if (weights.allows_rounded_input && format.is_integer() && group_steps(layout) != 0) {
    panels.rounded_kernels = &rounded_kernels(bits);
    panels.bytes += RoundedGroup::kSteps * panels.width;  // For a last group that is not whole.
  }
  return true;
}

void fill_codes(const Weights& part, std::int64_t first, Panels& panels) {
  const CodeLayout& layout = panels.layout;
  const auto sign_bit = static_cast<float>(code_sign_bit(part.codes.type));
  const bool is_float16 =
      panels.codec == &codec_for(*find_weight_format(dtype_name(DType::Float16)));
  fill_panels(part, first, panels, [&](std::byte* panel, Columns columns) {
    write_parameters(part.scales, 0, layout.scale_type, layout, columns, panel);
    write_parameters(part.zeros, sign_bit, layout.zero_type, layout, columns,
                     panel + layout.zeros_offset);
    const CodeWriter writer(part, columns, layout.bits, is_float16);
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
