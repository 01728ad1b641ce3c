#include "core/os_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <system_error>

#include "core/limits.h"

namespace minirt::os {
namespace {

[[noreturn]] void throw_system_error(int code) {
  throw std::system_error(code, std::generic_category());
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const std::size_t size = std::filesystem::file_size(path);  // Refuses folders and pipes too.
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw_system_error(errno);
  if (size == 0) return;
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (mapping == MAP_FAILED) {
    const int code = errno;
    close(descriptor_);
    throw_system_error(code);
  }
  bytes_ = {static_cast<const std::byte*>(mapping), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  close(descriptor_);
}

void MappedFile::read(std::size_t offset, std::span<std::byte> target) const {
  // Reading a few bytes of the mapping brings in up to megabytes around them. Give those back.
  const std::size_t into_page = offset % sysconf(_SC_PAGESIZE);
  if (offset + target.size() <= bytes_.size() && !target.empty()) {
    madvise(const_cast<std::byte*>(bytes_.data()) + offset - into_page, into_page + target.size(),
            MADV_DONTNEED);
  }
  while (!target.empty()) {
    check_interrupt();
    const std::size_t length = std::min(target.size(), std::size_t{16} << 20);
    const ssize_t count = pread(descriptor_, target.data(), length, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw_system_error(count < 0 ? errno : ENODATA);
    target = target.subspan(count);
    offset += count;
  }
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
  struct stat earlier = {};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  if (exists && !S_ISREG(earlier.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) throw_system_error(errno);
    return;
  }
  for (int attempt = 0; descriptor_ < 0; ++attempt) {
    temporary_ = path.string() + ".part" + std::to_string(attempt);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 && errno != EEXIST) throw_system_error(errno);
  }
  if (exists) fchmod(descriptor_, earlier.st_mode & ACCESSPERMS);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_system_error(errno);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  if (fsync(descriptor_) != 0) throw_system_error(errno);
  std::filesystem::rename(temporary_, path_);
  temporary_.clear();
}

}  // namespace minirt::os
