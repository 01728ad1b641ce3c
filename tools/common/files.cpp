#include "tools/common/files.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <random>
#include <sstream>

#include "tools/common/console.h"

namespace minirt::tools {
namespace {

namespace fs = std::filesystem;

void write_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  std::ofstream file(path, std::ios::binary);
  if (file) {
    write(file);
    file.close();
  }
  if (!file) throw std::system_error(errno, std::generic_category());
}

/// A file that goes away with this object, or with the process if a signal ends that.
class Draft {
 public:
  explicit Draft(fs::path path) : path_(std::move(path)) {
    current = path_.c_str();
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      if (std::signal(number, remove_and_die) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  ~Draft() {
    unlink(path_.c_str());
    current = "";
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const fs::path& path() const { return path_; }

 private:
  static void remove_and_die(int number) {
    unlink(current);
    std::signal(number, SIG_DFL);
    std::raise(number);
  }

  static inline std::atomic<const char*> current = "";
  fs::path path_;
};

void write_and_rename(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  const Draft draft(path.parent_path() / format(".minirt-{:08x}", std::random_device()()));
  write_file(draft.path(), write);
  if (fs::exists(path)) fs::permissions(draft.path(), fs::status(path).permissions());
  fs::rename(draft.path(), path);
}

}  // namespace

std::ifstream open_file(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!error && !fs::is_regular_file(status)) {
    fail(ErrorKind::InvalidInput, "cannot read {}: it is not a regular file", path.string());
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    const std::string cause = std::generic_category().message(errno);
    fail(ErrorKind::InvalidInput, "cannot read {}: {}", path.string(), cause);
  }
  return file;
}

std::string read_text(const fs::path& path) {
  std::ostringstream text;
  text << open_file(path).rdbuf();
  return std::move(text).str();
}

void replace_file(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  try {
    // A device or a pipe must stay what it is, and a link must keep pointing at the new contents.
    if (fs::exists(path) && !fs::is_regular_file(path)) {
      write_file(path, write);
    } else {
      write_and_rename(fs::weakly_canonical(path), write);
    }
  } catch (const std::system_error& error) {
    fail(ErrorKind::WriteFailed, "cannot write {}: {}", path.string(), error.code().message());
  }
}

}  // namespace minirt::tools
