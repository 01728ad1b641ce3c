#pragma once

// What AddressSanitizer must be told about memory that minirt divides up itself.

#include <cstddef>

#ifdef MINIRT_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

namespace minirt {

#ifdef MINIRT_SANITIZE
constexpr bool kSanitized = true;

/// Any access to these bytes is reported from now on.
inline void poison(const void* start, std::size_t bytes) {
  __asan_poison_memory_region(start, bytes);
}
inline void unpoison(const void* start, std::size_t bytes) {
  __asan_unpoison_memory_region(start, bytes);
}
#else
constexpr bool kSanitized = false;

inline void poison(const void*, std::size_t) {}
inline void unpoison(const void*, std::size_t) {}
#endif

}  // namespace minirt
