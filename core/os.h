#pragma once

// Every call that the library makes to the operating system.

#include <cstddef>
#include <filesystem>
#include <span>

namespace minirt::os {

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int usable_cores();

/// The memory that this process may use, by the machine's size and its cgroup's limit.
std::size_t usable_memory();

/// The size in bytes of the data cache at level 1, 2 or 3.
std::size_t cache_size(int level);

/// Zeroed pages straight from the system, huge ones where it has them. Null if it has none left.
void* allocate_pages(std::size_t bytes);
void free_pages(void* pages, std::size_t bytes);

/// A file's contents, read-only.
class MappedFile {
 public:
  /// Throws std::system_error.
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }

  /// Copies part of the file, without making it resident in this process. Throws
  /// std::system_error, also if the file has shrunk.
  void read(std::size_t offset, std::span<std::byte> target) const;

 private:
  int descriptor_;
  std::span<const std::byte> bytes_;
};

}  // namespace minirt::os
