#pragma once

// Every call that the library makes to the operating system.

#include <clocale>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace minirt::os {

/// The cores that this process may use, by its affinity mask and its cgroup's quota. The
/// system's files are read under `root`.
int usable_cores(const std::filesystem::path& root = "/");

/// The core that this thread is running on.
int current_core();

/// Moves this thread to another of the cores that it may use, if there is one. It stays free to
/// use them all.
void leave_core();

/// The memory that this process may use, by the machine's size and its cgroup's limit.
std::size_t usable_memory(const std::filesystem::path& root = "/");

/// The size in bytes of the data cache at level 1, 2 or 3.
std::size_t cache_size(int level);

/// Zeroed pages straight from the system, huge ones where it has them. Null if it has none left.
void* allocate_pages(std::size_t bytes);
void free_pages(void* pages, std::size_t bytes);

/// A symbol of a shared library, which stays loaded. The usual search applies, and libminirt's run
/// path holds its own folder. Throws ErrorKind::DeviceUnavailable.
void* find_in_module(const char* file, const char* symbol);

/// Rounds to nearest, masks floating-point traps and flushes denormals, which can slow a kernel a
/// hundredfold, until the scope ends.
class FloatModeScope {
 public:
  FloatModeScope();
  ~FloatModeScope();
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  std::size_t outer_;
};

/// Makes the C library read numbers on this thread as it does by default, whatever locale and
/// rounding the host has set, until the scope ends. ONNX's text parser depends on that.
class PlainNumbersScope {
 public:
  PlainNumbersScope();
  ~PlainNumbersScope();
  PlainNumbersScope(const PlainNumbersScope&) = delete;
  PlainNumbersScope& operator=(const PlainNumbersScope&) = delete;

 private:
  locale_t outer_locale_;
  int outer_rounding_;
};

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

/// Writes a file under a temporary name, so that an earlier one stays whole until the new one is.
/// A device or a pipe is written to directly. All of it throws std::system_error.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  /// Removes what was written, unless it was committed.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes) const;
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace minirt::os
