#include "core/os.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "core/format.h"

namespace minirt::os {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// The folders of this process's cgroups and of all their ancestors, whose limits apply too.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  std::ifstream list(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;  // Empty in version 2.
  std::string group;
  while (std::getline(list, id, ':') && std::getline(list, controllers, ':') &&
         std::getline(list, group)) {
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const auto& part : std::filesystem::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

/// The first two numbers in a file. One that is missing, or is "max", reads as 0.
std::array<double, 2> read_numbers(const std::filesystem::path& path) {
  std::array<double, 2> numbers = {};
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  file >> numbers[0] >> numbers[1];
  return numbers;
}

std::size_t page_size() {
  return sysconf(_SC_PAGESIZE);
}

}  // namespace

int usable_cores(const std::filesystem::path& root) {
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof(mask), &mask) == 0;
  double cores = has_mask ? CPU_COUNT(&mask) : static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN));
  for (const auto& folder : cgroup_folders(root)) {
    auto [quota, period] = read_numbers(folder / "cpu.max");
    if (period == 0) {
      quota = read_numbers(folder / "cpu.cfs_quota_us")[0];
      period = read_numbers(folder / "cpu.cfs_period_us")[0];
    }
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  }
  return std::max(1, static_cast<int>(cores));
}

int current_core() {
  return sched_getcpu();
}

void leave_core() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(current_core(), &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0) {
    sched_setaffinity(0, sizeof(allowed), &allowed);
  }
}

std::size_t usable_memory(const std::filesystem::path& root) {
  auto bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES) * page_size());
  for (const auto& folder : cgroup_folders(root)) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      const double limit = read_numbers(folder / name)[0];
      if (limit > 0) bytes = std::min(bytes, limit);
    }
  }
  return static_cast<std::size_t>(bytes);
}

std::size_t cache_size(int level) {
  static const std::array<std::size_t, 3> sizes = [] {
    std::array<std::size_t, 3> found = {32 << 10, 512 << 10, 8 << 20};
    // sysconf reports a whole socket's last level, where a core may reach only a part of it.
    for (int index = 0; index < 4; ++index) {
      const std::filesystem::path folder =
          "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
      const auto its_level = static_cast<std::size_t>(read_numbers(folder / "level")[0]);
      const auto kibibytes = static_cast<std::size_t>(read_numbers(folder / "size")[0]);
      const bool holds_data = std::ifstream(folder / "type").get() != 'I';
      if (holds_data && kibibytes > 0 && its_level >= 1 && its_level <= found.size()) {
        found[its_level - 1] = kibibytes << 10;
      }
    }
    return found;
  }();
  return sizes.at(level - 1);
}

void* allocate_pages(std::size_t bytes) {
  // Huge pages need an aligned start, so ask for more and return the ends.
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  const std::size_t length = (bytes + page_size() - 1) / page_size() * page_size();
  void* mapping =
      mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
  char* pages = static_cast<char*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(pages + length, slack - head);
  madvise(pages, length, MADV_HUGEPAGE);
  return pages;
}

void free_pages(void* pages, std::size_t bytes) {
  munmap(pages, bytes);
}

void discard_pages(const void* start, std::size_t bytes) {
  void* first = const_cast<void*>(start);
  if (std::align(page_size(), page_size(), first, bytes) == nullptr) return;
  madvise(first, bytes / page_size() * page_size(), MADV_DONTNEED);
}

void offer_pages(void* pages, std::size_t bytes) {
  madvise(pages, bytes / kHugePage * kHugePage, MADV_FREE);
}

void* find_in_module(const char* file, const char* symbol) {
  void* const module = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  void* const address = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (address == nullptr) fail(ErrorKind::DeviceUnavailable, "{}", dlerror());
  return address;
}

}  // namespace minirt::os
