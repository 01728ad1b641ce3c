#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace minirt {

/// Where a kernel's arrays are on this call, in the order that its problem lists them. They are
/// aligned only to their element size, nothing around them may be read or written, and no output
/// overlaps an input.
struct Operands {
  const void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  /// Kernel::workspace_bytes of uninitialized memory, aligned to 64 bytes.
  void* workspace = nullptr;

  template <typename T>
  const T* input(std::size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <typename T>
  T* output(std::size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// Work that was prepared for one problem: all that depends on shapes has been decided.
struct Kernel {
  /// The variant that was chosen, such as "transpose-tiles". A string literal.
  std::string_view name;
  /// Allocates nothing, and may be called from many threads at once. Throws Error on bad values.
  std::function<void(const Operands&)> run;
  std::size_t workspace_bytes = 0;
  double flops = 0;
  /// The least that it must read and write.
  double bytes = 0;
  /// How many threads it can keep busy.
  std::int64_t tasks = 1;
  /// For each thread of the team, the weights that it will most likely begin with. It fetches them
  /// while it waits for the steps before to end.
  std::vector<std::span<const std::byte>> first_reads = {};
};

}  // namespace minirt
