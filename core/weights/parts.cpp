#include "core/weights/parts.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/limits.h"
#include "core/os.h"

namespace minirt {
namespace {

/// Copies an array in the order of its memory, and gives back the pages behind.
class Drain {
 public:
  explicit Drain(const Tensor& memory)
      : bytes_(static_cast<const std::byte*>(memory.raw_data())),
        is_sole_owner_(memory.is_sole_owner()) {}

  void copy(std::int64_t first, std::int64_t count, std::byte* target) {
    constexpr std::int64_t kPiece = 2 << 20;
    constexpr std::int64_t kLargestPage = 64 << 10;
    for (const std::int64_t end = first + count; first < end;) {
      const std::int64_t length = std::min(kPiece, end - first);
      std::memcpy(target, bytes_ + first, length);
      first += length;
      target += length;
      if (first - discarded_ < kPiece) continue;
      check_interrupt();
      // With a page to spare, so that none is left between two pieces.
      const std::int64_t start = std::max<std::int64_t>(discarded_ - kLargestPage, 0);
      if (is_sole_owner_) os::discard_pages(bytes_ + start, first - start);
      discarded_ = first;
    }
  }

 private:
  const std::byte* bytes_;
  bool is_sole_owner_;
  std::int64_t discarded_ = 0;
};

/// Whether the array has a row for each input, and not for each output.
bool lies_by_input(const StoredArray& array) {
  return array.output_stride == 1 && array.input_stride > 1;
}

/// Gives each part its share of an array that has `inputs` numbers for each output.
void share_out(const StoredArray& whole, StoredArray Weights::* member, std::int64_t inputs,
               std::vector<Weights>& parts) {
  if (!whole.has_value() || whole.output_stride == 0) {
    for (Weights& part : parts) part.*member = whole;
    return;
  }
  const std::int64_t bits = whole.bits();
  const std::int64_t rows = lies_by_input(whole) ? inputs : 1;
  const auto size = static_cast<std::int64_t>(whole.memory.byte_size());
  const auto element_size = static_cast<std::int64_t>(dtype_size(whole.memory.dtype()));
  const auto row_bytes = [&](const Weights& part) {
    return divide_up(part.outputs() * whole.output_stride * bits, 8);
  };
  for (Weights& part : parts) {
    part.*member = {
        Tensor::uninitialized(whole.memory.dtype(), {rows * row_bytes(part) / element_size}),
        whole.type, whole.output_stride,
        lies_by_input(whole) ? part.outputs() : whole.input_stride};
  }
  Drain drain(whole.memory);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t first = row * whole.input_stride * bits / 8;
    for (Weights& part : parts) {
      const std::int64_t count = row_bytes(part);
      drain.copy(first, std::min(count, size - first),
                 static_cast<std::byte*>((part.*member).memory.mutable_raw_data()) + row * count);
      first += count;
    }
  }
}

}  // namespace

std::vector<Weights> split_by_outputs(Weights weights, std::int64_t unit) {
  constexpr std::int64_t kParts = 8;
  const auto has_whole_bytes = [](const StoredArray& array) {
    return !lies_by_input(array) || array.input_stride * array.bits() % 8 == 0;
  };
  std::vector<Weights> parts;
  if (weights.outputs() <= unit || !weights.codes.memory.is_sole_owner() ||
      !has_whole_bytes(weights.codes) || !has_whole_bytes(weights.zeros)) {
    parts.push_back(std::move(weights));
    return parts;
  }
  const std::int64_t step = round_up(divide_up(weights.outputs(), kParts), unit);
  for (std::int64_t first = 0; first < weights.outputs(); first += step) {
    parts.push_back({weights.format, weights.shape, {}, {}, {}, weights.block});
    parts.back().shape[0] = std::min(step, weights.outputs() - first);
  }
  share_out(weights.codes, &Weights::codes, weights.inputs(), parts);
  share_out(weights.scales, &Weights::scales, weights.blocks(), parts);
  share_out(weights.zeros, &Weights::zeros, weights.blocks(), parts);
  give_back(weights);
  return parts;
}

void give_back(Weights& weights) {
  for (const StoredArray* array : {&weights.codes, &weights.scales, &weights.zeros}) {
    const Tensor& memory = array->memory;
    if (memory.is_sole_owner()) os::discard_pages(memory.raw_data(), memory.byte_size());
  }
  weights = {};
}

}  // namespace minirt
