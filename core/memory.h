#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace minirt {

class MemoryBudget;

/// The alignment of every allocation: a cache line, and the widest vector.
constexpr std::size_t kAlignment = 64;

/// Counts memory against the current limits and against the machine's, for as long as it lives.
class MemoryCharge {
 public:
  explicit MemoryCharge(std::size_t bytes = 0);
  ~MemoryCharge();
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;

  /// Throws ErrorKind::OutOfMemory if the limit or the machine is too small.
  void add(std::size_t bytes);
  /// For `count` things of a size, whose product may be beyond any integer.
  void add(std::int64_t count, std::size_t bytes_each);

 private:
  std::shared_ptr<MemoryBudget> budget_;
  std::size_t bytes_ = 0;
};

/// Uninitialized memory, never null, charged to the current limits until it is freed. Throws
/// ErrorKind::OutOfMemory, before touching anything, if the limit or the machine is too small.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

/// Uninitialized elements from `allocate`, for a working array whose size an input decides.
template <typename T>
class ChargedArray : public std::span<T> {
 public:
  explicit ChargedArray(std::size_t count) : ChargedArray(allocate(count * sizeof(T)), count) {}

 private:
  ChargedArray(std::shared_ptr<std::byte> memory, std::size_t count)
      : std::span<T>(reinterpret_cast<T*>(memory.get()), count), memory_(std::move(memory)) {}

  std::shared_ptr<std::byte> memory_;
};

/// As memcpy and memset, but a deadline or a stop can end them.
void copy_bytes(void* target, const void* source, std::size_t bytes);
void clear_bytes(void* target, std::size_t bytes);

}  // namespace minirt
