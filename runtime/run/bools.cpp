#include "runtime/run/bools.h"

#include <algorithm>
#include <array>

#include "core/limits.h"

namespace minirt {

bool has_odd_bools(const Tensor& tensor) {
  if (tensor.dtype() == DType::Sequence) return std::ranges::any_of(tensor.items(), has_odd_bools);
  if (tensor.dtype() != DType::Bool || !tensor.is_on_host()) return false;
  if (!tensor.is_dense()) return has_odd_bools(tensor.clone());
  // Every run of a model with a mask comes by here, so this is written to become vector code.
  constexpr std::size_t kBlock = 128;
  const auto* bytes = static_cast<const std::uint8_t*>(tensor.raw_data());
  const std::size_t size = tensor.byte_size();
  std::array<std::uint8_t, 16> seen = {};
  std::size_t done = 0;
  for (Pace pace; done + kBlock <= size; done += kBlock) {
    pace.add();
    for (std::size_t lane = 0; lane < seen.size(); ++lane) {
#pragma GCC unroll 8
      for (std::size_t at = 0; at < kBlock; at += seen.size())
        seen[lane] |= bytes[done + at + lane];
    }
  }
  const auto is_odd = [](std::uint8_t byte) { return byte > 1; };
  return std::ranges::any_of(seen, is_odd) || std::any_of(bytes + done, bytes + size, is_odd);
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
