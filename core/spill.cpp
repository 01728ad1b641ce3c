#include "core/spill.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <system_error>
#include <utility>

#include "core/extents.h"
#include "core/limits.h"
#include "core/memory.h"

namespace minirt::os {
namespace {

class NamelessFile {
 public:
  NamelessFile() {
    // /tmp is often memory.
    const char* chosen = secure_getenv("TMPDIR");
    folder_ = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
    std::string path = folder_ + "/minirt-XXXXXX";
    descriptor_ = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor_ < 0) fail_with(errno);
    unlink(path.c_str());
  }
  ~NamelessFile() { close(descriptor_); }
  NamelessFile(const NamelessFile&) = delete;
  NamelessFile& operator=(const NamelessFile&) = delete;

  void write(const char* bytes, std::size_t count, std::size_t offset) const {
    constexpr std::size_t kPiece = std::size_t{8} << 20;
    // Beyond this limit, a write would end the process.
    rlimit most = {};
    if (getrlimit(RLIMIT_FSIZE, &most) == 0 && offset + count > most.rlim_cur) fail_with(EFBIG);
    for (std::size_t done = 0; done < count;) {
      check_interrupt();
      const ssize_t written = pwrite(descriptor_, bytes + done, std::min(count - done, kPiece),
                                     static_cast<off_t>(offset + done));
      if (written < 0 && errno != EINTR) fail_with(errno);
      done += std::max<ssize_t>(written, 0);
    }
  }

  std::shared_ptr<std::byte> map(std::size_t size) const {
    void* pages = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor_, 0);
    if (pages == MAP_FAILED) fail_with(errno);
    return {static_cast<std::byte*>(pages), [size](std::byte* start) { munmap(start, size); }};
  }

 private:
  [[noreturn]] void fail_with(int code) const {
    throw std::system_error(code, std::generic_category(), folder_);
  }

  std::string folder_;
  int descriptor_ = -1;
};

}  // namespace

SpillFile::SpillFile(std::span<Tensor* const> tensors) {
  const NamelessFile file;
  const auto block_of = [](const Tensor* tensor) {
    return std::pair(tensor->raw_data(), tensor->byte_size());
  };
  // Tensors that share their elements go on doing so.
  std::map<std::pair<const void*, std::size_t>, std::size_t> offsets;
  for (const Tensor* tensor : tensors) {
    const std::size_t offset = round_up(static_cast<std::int64_t>(size_), kAlignment);
    if (!offsets.emplace(block_of(tensor), offset).second) continue;
    file.write(static_cast<const char*>(tensor->raw_data()), tensor->byte_size(), offset);
    size_ = offset + tensor->byte_size();
  }
  mapping_ = file.map(size_);
  for (Tensor* tensor : tensors) {
    const void* elements = mapping_.get() + offsets.at(block_of(tensor));
    *tensor = Tensor::view(tensor->dtype(), elements, tensor->shape(), mapping_);
  }
}

void SpillFile::release_pages() const {
  madvise(mapping_.get(), size_, MADV_DONTNEED);
}

}  // namespace minirt::os
