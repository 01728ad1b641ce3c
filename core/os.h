#pragma once

// What the operating system says of the machine, and gives of it: cores, memory and modules.

#include <cstddef>
#include <filesystem>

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
/// Gives back the whole pages within a stretch of allocated memory that will not be read again.
void discard_pages(const void* start, std::size_t bytes);
/// Lets the system take whole pages if it runs short, until they are next written. Their contents
/// may be lost.
void offer_pages(void* pages, std::size_t bytes);

/// A symbol of a shared library, which stays loaded. The usual search applies, and libminirt's run
/// path holds its own folder. Throws ErrorKind::DeviceUnavailable.
void* find_in_module(const char* file, const char* symbol);

}  // namespace minirt::os
