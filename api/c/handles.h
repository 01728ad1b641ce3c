#pragma once

// What the sources of the C API share.

#include <exception>
#include <span>

#include "core/format.h"
#include "minirt/c_api.h"
#include "minirt/options.h"

struct minirt_tensor {
  minirt::Tensor tensor;
};

struct minirt_load_options {
  std::stop_source stop;
  minirt::LoadOptions options = {.stop = stop.get_token()};
};

struct minirt_value_info {
  minirt::ValueInfo info;
  minirt_tensor labels = {info.labels};
};

namespace minirt::c_api {

constexpr minirt_status status_of(ErrorKind kind) {
  return static_cast<minirt_status>(kind) + 1;
}
static_assert(status_of(ErrorKind::InvalidArgument) == MINIRT_INVALID_ARGUMENT);
static_assert(status_of(ErrorKind::WriteFailed) == MINIRT_WRITE_FAILED);

/// Holding the exception keeps its message alive with no copy, which might itself throw.
inline thread_local std::exception_ptr last_exception;
inline thread_local const char* last_message = "";

inline minirt_status remember_failure(minirt_status status, const char* message) noexcept {
  last_exception = std::current_exception();
  last_message = message;
  return status;
}

template <typename Work>
minirt_status guarded(Work work) noexcept {
  try {
    work();
    return MINIRT_OK;
  } catch (const Error& error) {
    return remember_failure(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return remember_failure(MINIRT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return remember_failure(MINIRT_RUN_FAILED, error.what());
  } catch (...) {
    return remember_failure(MINIRT_RUN_FAILED, "a callback threw an exception");
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::InvalidArgument, "the argument '{}' is NULL", name);
  return pointer;
}

/// An empty array may be NULL.
template <typename T>
std::span<T> array(T* first, std::size_t count, const char* name) {
  return {count == 0 ? first : required(first, name), count};
}

}  // namespace minirt::c_api
