#pragma once

#include <cstddef>
#include <memory>

namespace minirt {

/// The alignment of every allocation: a cache line, and the widest vector.
constexpr std::size_t kAlignment = 64;

/// Uninitialized memory, never null, charged to the current limits until it is freed. Throws
/// ErrorKind::OutOfMemory, before touching anything, if the limit or the machine is too small.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

}  // namespace minirt
