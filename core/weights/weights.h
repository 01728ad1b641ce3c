#pragma once

// Constant weights as a file stores them. The optimizer describes them, whichever way the model
// spells them, and a device packs them. Neither makes float32 of them.

#include <cstdint>
#include <cstring>
#include <span>

#include "core/extents.h"
#include "core/weights/formats.h"
#include "minirt/tensor.h"

namespace minirt {

/// Numbers by output and by input. A stride of 0 repeats them.
struct StoredArray {
  /// Empty if there are none. If `type` is narrower than a byte and this is uint8, each byte holds
  /// several, the first in its lowest bits.
  Tensor memory = {};
  DType type = DType::Undefined;
  std::int64_t output_stride = 0;
  std::int64_t input_stride = 0;

  bool has_value() const { return memory.has_value(); }
  /// The distance between two elements.
  int bits() const;

  /// Calls `visitor(bits_at)`, where `bits_at(index)` gives the bits of an element. Those above the
  /// type's own are arbitrary.
  template <typename Visitor>
  void visit(const Visitor& visitor) const {
    switch (bits()) {
      case 2: return visitor(BitsAt<2>{memory.raw_data()});
      case 4: return visitor(BitsAt<4>{memory.raw_data()});
      case 8: return visitor(BitsAt<8>{memory.raw_data()});
      case 16: return visitor(BitsAt<16>{memory.raw_data()});
      default: return visitor(BitsAt<32>{memory.raw_data()});
    }
  }

  /// The numbers of one output, from its first input on.
  void read(std::int64_t output, std::span<float> target) const;

 private:
  template <std::size_t kBits>
  struct BitsAt {
    const void* data;

    const char* address(std::size_t index) const {
      return static_cast<const char*>(data) + (kBits < 8 ? index * kBits / 8 : kBits / 8 * index);
    }
    std::uint32_t operator()(std::size_t index) const {
      std::uint32_t bits = 0;
      std::memcpy(&bits, address(index), (kBits + 7) / 8);
      return bits >> (index * kBits % 8);
    }
  };
};

/// A weight is (the value of its code - zero) * scale.
struct Weights {
  const WeightFormat* format = nullptr;
  /// The outputs, the inputs, and then the axes of a convolution's kernel. None is empty.
  Extents shape;
  /// The taps of a kernel follow each other.
  StoredArray codes;
  /// To these two, an input is a whole block. They are only for codes of up to 8 bits.
  StoredArray scales = {};
  StoredArray zeros = {};
  /// How many inputs share a scale and a zero point. Only a matrix has more than one block.
  std::int64_t block = 1;
  /// The model lets a product round its other factor to 8 bits, with a scale for each block.
  bool allows_rounded_input = false;
  /// The user lets a product round both its factors to bfloat16.
  bool allows_bfloat16 = false;

  /// A tensor's own elements, whose type must have a format. A transposed matrix has an input in
  /// each row.
  static Weights of(const Tensor& tensor, bool is_transposed = false);
  /// The same for codes that lie as those elements would.
  static Weights of(const WeightFormat& format, const Tensor& codes, Extents shape,
                    bool is_transposed = false);

  std::int64_t outputs() const { return shape[0]; }
  std::int64_t inputs() const { return shape[1]; }
  std::int64_t taps() const { return element_count(std::span(shape).subspan(2)); }
  std::int64_t blocks() const { return divide_up(inputs(), block); }
  /// Whether the codes are the weights.
  bool is_plain() const { return !scales.has_value() && !zeros.has_value(); }
  /// Of the codes and their parameters.
  std::size_t byte_size() const;

  /// Writes the weights of one output. This defines what the kernels compute with.
  void decode(std::int64_t output, float* target) const;
  /// All of them, by output, or for a transposed matrix by input.
  Tensor decoded(DType dtype, bool is_transposed = false) const;
};

/// True only if they give the same numbers, however each lies in memory.
bool are_equal(const Weights& left, const Weights& right);

}  // namespace minirt
