#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace minirt::os {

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
