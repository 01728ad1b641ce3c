#pragma once

// Where a tensor's elements lie, whatever its device and its room.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/function_ref.h"
#include "minirt/tensor.h"

namespace minirt {

/// The N of "cuda:N", which is 0 for "cuda", or nothing for "cpu". Any other name is an error.
std::optional<int> gpu_ordinal(std::string_view device);

/// Strings and sequences live only on the host, and have no room.
inline bool holds_numbers(DType dtype) {
  return dtype != DType::Undefined && dtype != DType::String && dtype != DType::Sequence;
}

struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool overlaps(AddressRange other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
};

/// The tensor's memory, with its room.
AddressRange address_range(const Tensor& tensor);

/// Whether two tensors share any byte, be it in their room.
inline bool overlap(const Tensor& left, const Tensor& right) {
  return address_range(left).overlaps(address_range(right));
}

using CopyBytes = FunctionRef<void(void* target, const void* source, std::size_t bytes)>;

/// Calls `copy` for each stretch of elements that is contiguous in both tensors, which have the
/// same type and shape and do not overlap.
void copy_stretches(const Tensor& source, Tensor& target, CopyBytes copy);

/// As copy_stretches, within the host's memory.
void copy_on_host(const Tensor& source, Tensor& target);

}  // namespace minirt
