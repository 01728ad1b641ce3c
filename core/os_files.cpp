#include "core/os_files.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <random>
#include <string>
#include <system_error>

#include "core/format.h"
#include "core/limits.h"

namespace minirt::os {
namespace {

[[noreturn]] void throw_system_error(int code) {
  throw std::system_error(code, std::generic_category());
}

int checked(int result) {
  if (result < 0) throw_system_error(errno);
  return result;
}

std::int64_t nanoseconds(const timespec& time) {
  constexpr std::uint64_t kPerSecond = 1'000'000'000;  // Unsigned, so that a wild date wraps.
  return static_cast<std::int64_t>(time.tv_sec * kPerSecond + time.tv_nsec);
}

FileVersion version_of(const struct stat& status) {
  return {.device = status.st_dev,
          .inode = status.st_ino,
          .links = status.st_nlink,
          .size = static_cast<std::size_t>(status.st_size),
          .modified = nanoseconds(status.st_mtim),
          .status_changed = nanoseconds(status.st_ctim)};
}

/// After this, any write that could affect a read also gives the file a later time.
void outwait_hidden_writes(int descriptor, const FileVersion& version) {
  // Files take their times from a clock that ticks every 1 to 10 ms.
  const auto is_of_this_tick = [&] {
    timespec tick = {};
    clock_gettime(CLOCK_REALTIME_COARSE, &tick);
    const std::int64_t now = nanoseconds(tick);
    return version.status_changed >= now && version.status_changed < now + 20'000'000;
  };
  while (is_of_this_tick()) usleep(250);
  // A write sets the time first, and then holds a lock that this seek waits for but a read does
  // not.
  lseek(descriptor, 0, SEEK_DATA);
}

void copy_permissions(const std::filesystem::path& source, const struct stat& status, int draft) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  const bool has_group = fchown(draft, status.st_uid, status.st_gid) == 0 ||
                         fchown(draft, static_cast<uid_t>(-1), status.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(source.c_str(), kAccessList, list.data(), list.size());
  fremovexattr(draft, kAccessList);  // The folder may have passed one on.
  const bool is_alike =
      has_group && (size <= 0 || fsetxattr(draft, kAccessList, list.data(), size, 0) == 0);
  // Otherwise the group's permissions would be granted to other people than before.
  fchmod(draft, status.st_mode & (is_alike ? ACCESSPERMS : S_IRWXU | S_IRWXO));
}

}  // namespace

FileVersion FileVersion::at(const std::filesystem::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 ? version_of(status) : FileVersion{};
}

bool FileVersion::has_contents_of(const FileVersion& earlier) const {
  // A writer can put `modified` back, but not `status_changed`. That also moves when the file gains
  // or loses a name, as when another is renamed over it.
  return device == earlier.device && inode == earlier.inode && size == earlier.size &&
         modified == earlier.modified &&
         (status_changed == earlier.status_changed || links != earlier.links);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(checked(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY))) {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw_system_error(S_ISDIR(status.st_mode) ? EISDIR : ENOTSUP);
  }
  version_ = version_of(status);
  outwait_hidden_writes(descriptor_, version_);
}

InputFile::~InputFile() {
  close(descriptor_);
}

bool InputFile::has_changed() const {
  struct stat status = {};
  return fstat(descriptor_, &status) != 0 || !version_of(status).has_contents_of(version_);
}

void InputFile::read(std::size_t offset, std::span<std::byte> target) const {
  constexpr std::size_t kBetweenChecks = std::size_t{16} << 20;
  while (!target.empty()) {
    check_interrupt();
    const std::size_t length = std::min(target.size(), kBetweenChecks);
    const ssize_t count = pread(descriptor_, target.data(), length, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw_system_error(count < 0 ? errno : ENODATA);
    target = target.subspan(count);
    offset += count;
  }
}

std::filesystem::path link_target(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // Linux's own limit.
  for (int links = 0; std::filesystem::is_symlink(path); ++links) {
    if (links == kMostLinks) throw_system_error(ELOOP);
    path = path.parent_path() / std::filesystem::read_symlink(path);
  }
  return path;
}

// After the delegation, an exception runs the destructor.
AtomicFile::AtomicFile(const std::filesystem::path& path, const std::filesystem::path& like)
    : AtomicFile() {
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) throw_system_error(errno);
  const std::filesystem::path target = std::filesystem::absolute(link_target(path));
  // A link in /proc may lead to a file that has no name to replace.
  if (exists && (!S_ISREG(status.st_mode) || !std::filesystem::exists(target))) {
    descriptor_ = checked(open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
    return;
  }
  target_ = target;
  const bool has_permissions = stat(like.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  const mode_t mode = has_permissions ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  // Some file systems, such as NFS, have no files without a name. Giving it one takes /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) {
    std::filesystem::path name = choose_draft_name();
    descriptor_ = checked(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    draft_name_ = std::move(name);
  }
  if (has_permissions) copy_permissions(like, status, descriptor_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!draft_name_.empty()) unlink(draft_name_.c_str());
  if (outer_signal_mask_) pthread_sigmask(SIG_SETMASK, &*outer_signal_mask_, nullptr);
}

std::filesystem::path AtomicFile::choose_draft_name() {
  sigset_t held;
  sigemptyset(&held);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&held, number);
  pthread_sigmask(SIG_BLOCK, &held, &outer_signal_mask_.emplace());
  std::random_device random;
  return target_.parent_path() / format(".minirt-{:08x}{:08x}", random(), random());
}

void AtomicFile::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_system_error(errno);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void AtomicFile::commit() {
  if (target_.empty()) return;
  checked(fsync(descriptor_));
  // A link cannot replace a file, so it takes a rename too.
  if (draft_name_.empty()) {
    std::filesystem::path name = choose_draft_name();
    const std::string draft = format("/proc/self/fd/{}", descriptor_);
    checked(linkat(AT_FDCWD, draft.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW));
    draft_name_ = std::move(name);
  }
  std::filesystem::rename(draft_name_, target_);
  draft_name_.clear();
}

}  // namespace minirt::os
