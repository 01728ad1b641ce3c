#include "runtime/run/bools.h"

#include <algorithm>
#include <cstring>

#include "core/limits.h"

namespace minirt {

bool has_odd_bools(const Tensor& tensor) {
  if (tensor.dtype() == DType::Sequence) return std::ranges::any_of(tensor.items(), has_odd_bools);
  if (tensor.dtype() != DType::Bool || !tensor.is_on_host()) return false;
  if (!tensor.is_dense()) return has_odd_bools(tensor.clone());
  // Every run of a model with a mask comes by here, so this reads a word at a time.
  constexpr std::size_t kBlock = 256;
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.raw_data());
  const std::size_t size = tensor.byte_size();
  std::uint64_t seen = 0;
  std::size_t done = 0;
  for (Pace pace; done + kBlock <= size; done += kBlock) {
    pace.add();
    for (std::size_t offset = 0; offset < kBlock; offset += sizeof seen) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes + done + offset, sizeof word);
      seen |= word;
    }
  }
  for (; done < size; ++done) seen |= bytes[done];
  return (seen & 0xfefe'fefe'fefe'fefe) != 0;
}

Tensor with_plain_bools(const Tensor& tensor) {
  if (!has_odd_bools(tensor)) return tensor;
  if (tensor.dtype() == DType::Bool) {
    const Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
    return Tensor::view(DType::UInt8, dense.raw_data(), dense.shape()).cast(DType::Bool);
  }
  std::vector<Tensor> items;
  for (const Tensor& item : tensor.items()) items.push_back(with_plain_bools(item));
  return Tensor::sequence(std::move(items));
}

}  // namespace minirt
