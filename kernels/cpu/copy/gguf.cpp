#include "kernels/cpu/copy/gguf.h"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/extents.h"
#include "core/format.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {

/// Reads the fields of one block. Each `at` counts bytes from its start.
struct GgufBlock {
  /// Up to 16 bits of the little-endian number that starts there.
  int bits(int at, int first, int count) const {
    int window = 0;
    for (int byte = (first + count - 1) / 8; byte >= first / 8; --byte) {
      window = window << 8 | bytes[at + byte];
    }
    return window >> first % 8 & ((1 << count) - 1);
  }

  /// One of an array of codes. In each run of bytes, the lowest bits of all come first.
  template <int width, int run = 1>
  int code(int at, int index) const {
    constexpr int kPerRun = run * 8 / width;
    const int byte = bytes[at + index / kPerRun * run + index % run];
    return byte >> (index % kPerRun / run * width) & ((1 << width) - 1);
  }

  int signed_byte(int at) const { return (bytes[at] ^ 128) - 128; }
  float half(int at) const { return from_half(bits(at, 0, 16)); }

  static float from_half(int pattern) {
    return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(static_cast<std::uint16_t>(pattern)));
  }

  const std::uint8_t* bytes;
  const float* codebook;
};

namespace {

using Block = GgufBlock;

constexpr std::array kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
/// Twice the values of a float4, which its scale makes up for.
constexpr std::array kDoubledFloat4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

float times(float scale, int number) {
  return scale * static_cast<float>(number);
}

/// Element i is `scale(group) * number(i) - least(group)`, in groups of `size` elements.
template <int count, int size, typename Scale, typename Least, typename Number>
void affine(float* y, Scale scale, Least least, Number number) {
  for (int group = 0; group < count / size; ++group) {
    const float factor = scale(group);
    const float offset = least(group);
    for (int i = group * size; i < (group + 1) * size; ++i)
      y[i] = times(factor, number(i)) - offset;
  }
}

template <int count, int size, typename Scale, typename Number>
void scaled_groups(float* y, Scale scale, Number number) {
  affine<count, size>(y, scale, [](int) { return 0.0F; }, number);
}

template <int count, typename Number>
void scaled_block(float* y, float scale, Number number) {
  scaled_groups<count, count>(y, [=](int) { return scale; }, number);
}

/// For the blocks of 32 that start with a scale and an addend.
template <typename Number>
void shifted_block(const Block& b, float* y, Number number) {
  affine<32, 32>(y, [&](int) { return b.half(0); }, [&](int) { return -b.half(2); }, number);
}

void q4_0(const Block& b, float* y) {
  scaled_block<32>(y, b.half(0), [&](int i) { return b.code<4, 16>(2, i) - 8; });
}

void q4_1(const Block& b, float* y) {
  shifted_block(b, y, [&](int i) { return b.code<4, 16>(4, i); });
}

void q5_0(const Block& b, float* y) {
  scaled_block<32>(y, b.half(0),
                   [&](int i) { return b.code<4, 16>(6, i) + 16 * b.code<1>(2, i) - 16; });
}

void q5_1(const Block& b, float* y) {
  shifted_block(b, y, [&](int i) { return b.code<4, 16>(8, i) + 16 * b.code<1>(4, i); });
}

template <int first>
void q8(const Block& b, float* y) {
  scaled_block<32>(y, b.half(0), [&](int i) { return b.signed_byte(first + i); });
}

void q8_k(const Block& b, float* y) {
  const auto scale = std::bit_cast<float>(b.bits(2, 0, 16) << 16 | b.bits(0, 0, 16));
  scaled_block<256>(y, scale, [&](int i) { return b.signed_byte(4 + i); });
}

void q2_k(const Block& b, float* y) {
  affine<256, 16>(
      y, [&](int group) { return times(b.half(80), b.bits(group, 0, 4)); },
      [&](int group) { return times(b.half(82), b.bits(group, 4, 4)); },
      [&](int i) { return b.code<2, 32>(16, i); });
}

void q3_k(const Block& b, float* y) {
  const auto scale = [&](int group) {
    return times(b.half(108), b.code<4, 8>(96, group) + 16 * b.code<2, 4>(104, group) - 32);
  };
  scaled_groups<256, 16>(y, scale,
                         [&](int i) { return b.code<2, 32>(32, i) + 4 * b.code<1, 32>(0, i) - 4; });
}

/// Q4_K and Q5_K. The last four scales and minimums keep their high bits beside the first four.
template <typename Number>
void with_six_bit_scales(const Block& b, float* y, Number number) {
  const auto six_bits = [&](int group, int which) {
    const int at = 4 + 4 * which + group % 4;
    if (group < 4) return b.bits(at, 0, 6);
    return b.bits(8 + group, 4 * which, 4) + 16 * b.bits(at, 6, 2);
  };
  affine<256, 32>(
      y, [&](int group) { return times(b.half(0), six_bits(group, 0)); },
      [&](int group) { return times(b.half(2), six_bits(group, 1)); }, number);
}

void q4_k(const Block& b, float* y) {
  with_six_bit_scales(b, y, [&](int i) { return b.code<4, 32>(16, i); });
}

void q5_k(const Block& b, float* y) {
  with_six_bit_scales(b, y,
                      [&](int i) { return b.code<4, 32>(48, i) + 16 * b.code<1, 32>(16, i); });
}

void q6_k(const Block& b, float* y) {
  scaled_groups<256, 16>(
      y, [&](int group) { return times(b.half(208), b.signed_byte(192 + group)); },
      [&](int i) { return b.code<4, 64>(0, i) + 16 * b.code<2, 32>(128, i) - 32; });
}

void iq4_nl(const Block& b, float* y) {
  scaled_block<32>(y, b.half(0), [&](int i) { return kNonLinear[b.code<4, 16>(2, i)]; });
}

void iq4_xs(const Block& b, float* y) {
  const auto scale = [&](int group) {
    return times(b.half(0), b.code<4>(4, group) + 16 * b.code<2>(2, group) - 32);
  };
  scaled_groups<256, 32>(y, scale, [&](int i) { return kNonLinear[b.code<4, 16>(8, i)]; });
}

/// A byte holds up to five digits of base 3, as a fraction of 256, in runs of 32, 16 and 4 bytes.
void tq1_0(const Block& b, float* y) {
  const auto digit = [&](int at, int run, int i) {
    constexpr std::array kPowers = {1, 3, 9, 27, 81};
    return b.bytes[at + i % run] * kPowers[i / run] % 256 * 3 / 256 - 1;
  };
  scaled_block<256>(y, b.half(52), [&](int i) {
    if (i < 160) return digit(0, 32, i);
    return i < 240 ? digit(32, 16, i - 160) : digit(48, 4, i - 240);
  });
}

void tq2_0(const Block& b, float* y) {
  scaled_block<256>(y, b.half(64), [&](int i) { return b.code<2, 32>(0, i) - 1; });
}

void mxfp4(const Block& b, float* y) {
  scaled_block<32>(y, std::ldexp(1.0F, b.bytes[0] - 128),
                   [&](int i) { return kDoubledFloat4[b.code<4, 16>(1, i)]; });
}

/// Each scale is a float8 with no sign, whose NaN stands for 0.
void nvfp4(const Block& b, float* y) {
  const auto scale = [&](int group) {
    if (b.bytes[group] == 127) return 0.0F;
    const int exponent = b.bits(group, 3, 4);
    const int steps = b.bits(group, 0, 3) + (exponent > 0 ? 8 : 0);
    return std::ldexp(static_cast<float>(steps), std::max(exponent, 1) - 11);
  };
  scaled_groups<64, 16>(y, scale, [&](int i) { return kDoubledFloat4[b.code<4, 8>(4, i)]; });
}

void q1_0(const Block& b, float* y) {
  scaled_block<128>(y, b.half(0), [&](int i) { return 2 * b.code<1>(2, i) - 1; });
}

void q2_0(const Block& b, float* y) {
  scaled_block<64>(y, b.half(0), [&](int i) { return b.code<2>(2, i) - 1; });
}

/// A run of elements that is a row of the codebook.
struct CodedRow {
  int index;
  float scale;
  /// A bit for each element that is negated.
  int signs = 0;
  float addend = 0;
};

/// A block of 256 elements, from `row(number)` for each run of `width`.
template <int width, typename Row>
void from_codebook(const Block& b, float* y, Row row) {
  for (int number = 0; number < 256 / width; ++number) {
    const CodedRow coded = row(number);
    for (int i = 0; i < width; ++i) {
      const float value = coded.scale * (b.codebook[coded.index * width + i] + coded.addend);
      *y++ = (coded.signs >> i & 1) != 0 ? -value : value;
    }
  }
}

/// The eighth sign makes the number of negated elements even.
int with_eighth_sign(int seven) {
  return seven | std::popcount(static_cast<unsigned>(seven)) % 2 << 7;
}

/// The scale that a small field selects: an odd multiple of the block's own.
float odd_multiple(float scale, int field) {
  return times(scale, 2 * field + 1);
}

void iq2_xxs(const Block& b, float* y) {
  from_codebook<8>(b, y, [&](int row) {
    const int group = 2 + 8 * (row / 4);
    return CodedRow{b.bytes[group + row % 4], odd_multiple(b.half(0), b.bits(group + 4, 28, 4)) / 8,
                    with_eighth_sign(b.bits(group + 4, 7 * (row % 4), 7))};
  });
}

void iq2_xs(const Block& b, float* y) {
  from_codebook<8>(b, y, [&](int row) {
    return CodedRow{b.bits(2 + 2 * row, 0, 9), odd_multiple(b.half(0), b.code<4>(66, row / 2)) / 8,
                    with_eighth_sign(b.bits(2 + 2 * row, 9, 7))};
  });
}

void iq2_s(const Block& b, float* y) {
  from_codebook<8>(b, y, [&](int row) {
    return CodedRow{b.bytes[2 + row] + 256 * b.code<2>(66, row),
                    odd_multiple(b.half(0), b.code<4>(74, row / 2)) / 8, b.bytes[34 + row]};
  });
}

void iq3_xxs(const Block& b, float* y) {
  from_codebook<4>(b, y, [&](int row) {
    const int group = 66 + 4 * (row / 8);
    return CodedRow{b.bytes[2 + row], odd_multiple(b.half(0), b.bits(group, 28, 4)) / 4,
                    with_eighth_sign(b.bits(group, 7 * (row / 2 % 4), 7)) >> 4 * (row % 2)};
  });
}

void iq3_s(const Block& b, float* y) {
  from_codebook<4>(b, y, [&](int row) {
    return CodedRow{b.bytes[2 + row] + 256 * b.code<1>(66, row),
                    odd_multiple(b.half(0), b.code<4>(106, row / 8)), b.code<4>(74, row)};
  });
}

float eighth(int is_negative) {
  return is_negative != 0 ? -0.125F : 0.125F;
}

void iq1_s(const Block& b, float* y) {
  from_codebook<8>(b, y, [&](int row) {
    const int group = 34 + 2 * (row / 4);
    return CodedRow{.index = b.bytes[2 + row] + 256 * b.bits(group, 3 * (row % 4), 3),
                    .scale = odd_multiple(b.half(0), b.bits(group, 12, 3)),
                    .addend = eighth(b.bits(group, 15, 1))};
  });
}

/// The block's scale is spread over the highest bits of the four words of small scales.
void iq1_m(const Block& b, float* y) {
  int pattern = 0;
  for (int word = 0; word < 4; ++word) pattern |= b.bits(48 + 2 * word, 12, 4) << 4 * word;
  from_codebook<8>(b, y, [&, scale = Block::from_half(pattern)](int row) {
    const int high = b.code<4>(32, row);
    return CodedRow{.index = b.bytes[row] + 256 * (high % 8),
                    .scale = odd_multiple(scale, b.bits(48 + 2 * (row / 8), 3 * (row / 2 % 4), 3)),
                    .addend = eighth(high / 8)};
  });
}

constexpr auto kFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18, q1_0},
    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q4_0", 32, 18, q4_0},
    {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},
    {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8<2>},
    {"gguf:q8_1", 32, 36, q8<4>},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},
    {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq1_s", 256, 50, iq1_s, "iq1s_grid"},
    {"gguf:iq1_m", 256, 56, iq1_m, "iq1s_grid"},
    {"gguf:iq2_xxs", 256, 66, iq2_xxs, "iq2xxs_grid"},
    {"gguf:iq2_xs", 256, 74, iq2_xs, "iq2xs_grid"},
    {"gguf:iq2_s", 256, 82, iq2_s, "iq2s_grid"},
    {"gguf:iq3_xxs", 256, 98, iq3_xxs, "iq3xxs_grid"},
    {"gguf:iq3_s", 256, 110, iq3_s, "iq3s_grid"},
    {"gguf:iq4_nl", 32, 18, iq4_nl},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
});

}  // namespace

const GgufFormat& gguf_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &GgufFormat::name);
  if (found == kFormats.end()) fail(ErrorKind::Unsupported, "there is no format '{}'", name);
  return *found;
}

Kernel prepare_gguf_decoding(const GgufFormat& format, std::int64_t blocks) {
  const std::int64_t per_task = (1 << 15) / format.elements;
  const std::int64_t tasks = divide_up(blocks, per_task);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t end = std::min(blocks, (task + 1) * per_task);
      for (std::int64_t block = task * per_task; block < end; ++block) {
        format.decode(
            {operands.input<std::uint8_t>(0) + block * format.bytes, operands.input<float>(1)},
            operands.output<float>(0) + block * format.elements);
      }
    });
  };
  return {.name = "gguf-decode",
          .run = run,
          .bytes = static_cast<double>(blocks) * (format.bytes + 4.0 * format.elements),
          .tasks = tasks};
}

}  // namespace minirt::cpu
