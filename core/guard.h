#pragma once

#include <new>

namespace minirt {

/// Throws ErrorKind::OutOfMemory, and needs no memory for that.
[[noreturn]] void fail_to_allocate();

/// Keeps the promise that Error is the only exception, for work that may throw std::bad_alloc.
template <typename Work>
auto guard_memory(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail_to_allocate();
  }
}

}  // namespace minirt
