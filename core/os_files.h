#pragma once

// Files that others may change while they are read, and files that are replaced all at once.
// Everything here throws std::system_error.

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

namespace minirt::os {

/// What tells a file from any other, and from itself after a write. Times are in nanoseconds.
struct FileVersion {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t links = 0;
  std::size_t size = 0;
  std::int64_t modified = 0;
  std::int64_t status_changed = 0;

  /// All zero if there is no such file.
  static FileVersion at(const std::filesystem::path& path);

  bool has_contents_of(const FileVersion& earlier) const;
};

/// A regular file. It is never mapped, since a mapping faults when its file shrinks, and keeps the
/// file's pages resident.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  /// As it was when it was opened.
  const FileVersion& version() const { return version_; }
  /// Until this is true, all that was read belongs to that version.
  bool has_changed() const;

  void read(std::size_t offset, std::span<std::byte> target) const;

 private:
  int descriptor_;
  FileVersion version_;
};

/// Where a path leads after any symbolic links at its end. No file need be there.
std::filesystem::path link_target(std::filesystem::path path);

/// Writes a draft, so that an earlier file stays whole until the new one is. Links are written
/// through, and a device or a pipe is written to directly.
///
/// The draft has no name, so it goes with the process. From the moment that it needs one until
/// this object's end, signals that ask the process to end are held back from this thread.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path) : AtomicFile(path, path) {}
  /// From its start, the draft has the owner and the permissions of `like`, if that is a file.
  AtomicFile(const std::filesystem::path& path, const std::filesystem::path& like);
  /// Removes what was written, unless it was committed.
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes) const;
  void commit();

 private:
  AtomicFile() = default;

  std::filesystem::path choose_draft_name();

  /// Empty if there is no draft.
  std::filesystem::path target_;
  std::filesystem::path draft_name_;
  int descriptor_ = -1;
  std::optional<sigset_t> outer_signal_mask_;
};

}  // namespace minirt::os
