#include "core/weights/weights.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/convert.h"
#include "core/dtype.h"
#include "core/limits.h"
#include "core/memory.h"

namespace minirt {
namespace {

/// Converts `count` elements that lie `stride` apart.
void read_numbers_of(const StoredArray& array, std::int64_t first, std::int64_t stride,
                     std::int64_t count, float* target) {
  constexpr std::int64_t kPiece = 64;
  const int bits = dtype_bits(array.type);
  const std::size_t size = dtype_size(array.type);
  const std::uint32_t mask = bits < 8 ? (1U << bits) - 1 : ~0U;
  const std::uint32_t sign_bit = code_sign_bit(array.type);
  array.visit([&](auto bits_at) {
    alignas(float) std::array<char, (kPiece + 1) * sizeof(float)> elements;
    for (std::int64_t done = 0; done < count; done += kPiece) {
      const std::int64_t length = std::min(kPiece, count - done);
      for (std::int64_t index = 0; index < length; ++index) {
        const std::uint32_t code = bits_at(first + (done + index) * stride) & mask;
        const std::uint32_t element = (code ^ sign_bit) - sign_bit;
        std::memcpy(&elements[index * size], &element, sizeof(element));
      }
      convert_elements(array.type, elements.data(), DType::Float32, target + done, length);
    }
  });
}

/// Asks for as much memory as a rectangle has, of that which is compared later: the next rectangle
/// if the array has an input in each row, and otherwise a stretch of the rows below.
template <typename BitsAt>
void prefetch_after(const StoredArray& array, std::int64_t top, std::int64_t bottom,
                    std::int64_t first, std::int64_t end) {
  constexpr std::int64_t kFloatsPerLine = 16;
  const BitsAt bits_at = {array.memory.raw_data()};
  const auto size = static_cast<std::int64_t>(array.memory.byte_size()) * 8 / array.bits();
  const std::int64_t height = bottom - top;
  for (std::int64_t input = first; input < end; ++input) {
    const std::int64_t start = array.output_stride == 1
                                   ? (input + end - first) * array.input_stride + top
                                   : bottom * array.output_stride + input * height;
    for (std::int64_t at = start; at < std::min(size, start + height); at += kFloatsPerLine) {
      __builtin_prefetch(bits_at.address(at), 0, 2);
    }
  }
}

/// The bits in which any elements of a rectangle differ.
template <typename BitsAt>
std::uint32_t difference_in(const StoredArray& left, const StoredArray& right, std::int64_t top,
                            std::int64_t bottom, std::int64_t first, std::int64_t end) {
  const BitsAt left_at = {left.memory.raw_data()};
  const BitsAt right_at = {right.memory.raw_data()};
  const std::int64_t left_stride = left.input_stride;
  const std::int64_t right_stride = right.input_stride;
  std::uint32_t difference = 0;
  for (std::int64_t output = top; output < bottom; ++output) {
    std::int64_t one = output * left.output_stride + first * left_stride;
    std::int64_t other = output * right.output_stride + first * right_stride;
    for (std::int64_t input = first; input < end;
         ++input, one += left_stride, other += right_stride) {
      difference |= left_at(one) ^ right_at(other);
    }
  }
  return difference;
}

/// Compares rectangle by rectangle, so that a transposed side stays in the cache.
bool have_same_elements(const StoredArray& left, const StoredArray& right, std::int64_t outputs,
                        std::int64_t inputs) {
  constexpr std::int64_t kBand = 64;
  constexpr std::int64_t kSlice = 16;
  if (!left.has_value() || !right.has_value()) return left.has_value() == right.has_value();
  if (left.type != right.type || left.bits() != right.bits()) return false;
  if (left.memory.raw_data() == right.memory.raw_data() &&
      left.output_stride == right.output_stride && left.input_stride == right.input_stride) {
    return true;
  }
  const std::uint32_t mask = ~0U >> (32 - dtype_bits(left.type));
  std::uint32_t difference = 0;
  left.visit([&]<typename BitsAt>(BitsAt) {
    for (std::int64_t top = 0; top < outputs && difference == 0; top += kBand) {
      check_interrupt();
      const std::int64_t bottom = std::min(outputs, top + kBand);
      for (std::int64_t first = 0; first < inputs; first += kSlice) {
        const std::int64_t end = std::min(inputs, first + kSlice);
        prefetch_after<BitsAt>(left, top, bottom, first, end);
        prefetch_after<BitsAt>(right, top, bottom, first, end);
        difference |= difference_in<BitsAt>(left, right, top, bottom, first, end);
      }
      difference &= mask;
    }
  });
  return difference == 0;
}

}  // namespace

int StoredArray::bits() const {
  return memory.dtype() == DType::UInt8 ? dtype_bits(type) : 8 * static_cast<int>(dtype_size(type));
}

void StoredArray::read(std::int64_t output, std::span<float> target) const {
  read_numbers_of(*this, output * output_stride, input_stride, std::ssize(target), target.data());
}

Weights Weights::of(const Tensor& tensor, bool is_transposed) {
  return of(*find_weight_format(dtype_name(tensor.dtype())), tensor, tensor.shape(), is_transposed);
}

Weights Weights::of(const WeightFormat& format, const Tensor& codes, Extents shape,
                    bool is_transposed) {
  Extents strides = dense_strides(shape);
  if (is_transposed) {
    std::swap(shape[0], shape[1]);
    std::swap(strides[0], strides[1]);
  }
  const std::int64_t inputs = shape[1];
  return {.format = &format,
          .shape = std::move(shape),
          .codes = {codes, format.code_type, strides[0], strides[1]},
          .block = inputs};
}

std::size_t Weights::byte_size() const {
  std::size_t bytes = 0;
  for (const StoredArray* array : {&codes, &scales, &zeros}) {
    if (array->has_value()) bytes += array->memory.byte_size();
  }
  return bytes;
}

void Weights::decode(std::int64_t output, float* target) const {
  const std::int64_t tap_count = taps();
  const std::int64_t count = inputs() * tap_count;
  const std::int64_t first = output * codes.output_stride;
  const std::int64_t stride = tap_count == 1 ? codes.input_stride : 1;
  if (format->values.empty()) return read_numbers_of(codes, first, stride, count, target);
  const float* values = format->values.data();
  const std::size_t mask = format->values.size() - 1;
  const std::int64_t block_size = block * tap_count;
  for (std::int64_t start = 0; start < count; start += block_size) {
    const auto parameter = [&](const StoredArray& array, float number) {
      const std::int64_t index =
          output * array.output_stride + start / block_size * array.input_stride;
      if (array.has_value()) read_numbers_of(array, index, 0, 1, &number);
      return number;
    };
    const float zero = parameter(zeros, 0);
    const float scale = parameter(scales, 1);
    const std::int64_t end = std::min(count, start + block_size);
    codes.visit([&](auto bits_at) {
      for (std::int64_t index = start; index < end; ++index) {
        target[index] = (values[bits_at(first + index * stride) & mask] - zero) * scale;
      }
    });
  }
}

Tensor Weights::decoded(DType dtype, bool is_transposed) const {
  const std::int64_t count = inputs() * taps();
  Tensor result = Tensor::uninitialized(dtype, is_transposed ? Extents{count, outputs()} : shape);
  auto* elements = static_cast<char*>(result.mutable_raw_data());
  const ChargedArray<float> row(count);
  const ChargedArray<double> converted(is_transposed ? count : 0);
  Pace pace;
  visit_storage(dtype, [&]<typename T>(T) {
    for (std::int64_t output = 0; output < outputs(); ++output) {
      pace.add(count);
      decode(output, row.data());
      char* line = is_transposed ? reinterpret_cast<char*>(converted.data())
                                 : elements + output * count * sizeof(T);
      convert_elements(DType::Float32, row.data(), dtype, line, count);
      for (std::int64_t input = 0; is_transposed && input < count; ++input) {
        std::memcpy(elements + (input * outputs() + output) * sizeof(T), line + input * sizeof(T),
                    sizeof(T));
      }
    }
  });
  return result;
}

bool are_equal(const Weights& left, const Weights& right) {
  return left.format == right.format && left.shape == right.shape && left.shape.size() == 2 &&
         left.block == right.block &&
         have_same_elements(left.scales, right.scales, left.outputs(), left.blocks()) &&
         have_same_elements(left.zeros, right.zeros, left.outputs(), left.blocks()) &&
         have_same_elements(left.codes, right.codes, left.outputs(), left.inputs());
}

}  // namespace minirt
