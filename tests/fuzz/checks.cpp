#include "tests/fuzz/checks.h"

#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>

#include "core/format.h"

namespace minirt::fuzz {
namespace {

/// Processor time, unlike libFuzzer's own timeout, does not depend on what else the machine does.
void report_hang_after(std::time_t seconds) {
  std::signal(SIGPROF, [](int) { report("it hangs"); });
  const itimerval timer{.it_interval = {}, .it_value = {seconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

/// The API turns the standard library's exceptions into Errors, but each is a missing check.
void require_named_cause(const Error& error) {
  std::string_view message = error.what();
  constexpr std::string_view kWhileLoading = "the model: ";
  if (message.starts_with(kWhileLoading)) message.remove_prefix(kWhileLoading.size());
  for (const char* start : {"bad ", "std::", "vector::", "cannot create std::", "basic_string",
                            "map::at", "_Map_base::at", "unordered_map::at"}) {
    if (message.starts_with(start)) report(message);
  }
}

struct ScratchFolder {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / format("minirt-fuzz-{}", getpid());

  ScratchFolder() { std::filesystem::create_directory(path); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }
};

}  // namespace

void report(std::string_view finding) {
  std::fprintf(stderr, "FINDING: %.*s\n", static_cast<int>(finding.size()), finding.data());
  std::abort();
}

int check(FunctionRef<void()> work) {
  const std::clock_t start = std::clock();
  report_hang_after(5);
  try {
    work();
  } catch (const Error& error) {
    require_named_cause(error);
  }
  report_hang_after(0);
  return std::clock() - start > CLOCKS_PER_SEC / 20 ? -1 : 0;
}

void touch(const TensorMap& values) {
  for (const auto& [name, tensor] : values) tensor.clone();
}

std::filesystem::path scratch_path(std::string_view name) {
  static const ScratchFolder folder;
  return folder.path / name;
}

std::filesystem::path write_scratch_file(std::string_view name, std::string_view bytes) {
  std::filesystem::path path = scratch_path(name);
  std::filesystem::remove(path);  // Truncating a file makes ext4 write it to the disk.
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace minirt::fuzz
