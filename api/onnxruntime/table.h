#pragma once

// How a function gets into ONNX Runtime's table. Each source here fills the slots of one topic.

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace minirt::ort {

void add_status_functions(OrtApi& api);
void add_environment_functions(OrtApi& api);
void add_key_value_functions(OrtApi& api);
void add_memory_functions(OrtApi& api);
void add_type_functions(OrtApi& api);
void add_tensor_functions(OrtApi& api);
void add_string_functions(OrtApi& api);
void add_container_functions(OrtApi& api);
void add_option_functions(OrtApi& api);
void add_provider_functions(OrtApi& api);
void add_session_functions(OrtApi& api);
void add_metadata_functions(OrtApi& api);
void add_run_functions(OrtApi& api);
void add_binding_functions(OrtApi& api);

/// An error whose code does not follow from a minirt::ErrorKind.
class Failure : public std::runtime_error {
 public:
  Failure(OrtErrorCode code, const std::string& message)
      : std::runtime_error(message), code_(code) {}

  OrtErrorCode code() const { return code_; }

 private:
  OrtErrorCode code_;
};

[[noreturn]] inline void refuse(const std::string& message) {
  throw Failure(ORT_INVALID_ARGUMENT, message);
}

/// Only within a catch block.
OrtStatus* status_of_exception() noexcept;

template <typename Work>
OrtStatus* status_of(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return status_of_exception();
  }
}

template <typename T>
T* not_null(T* pointer) {
  if (pointer == nullptr) refuse("an argument is null");
  return pointer;
}

/// An empty array may be null.
template <typename T>
std::span<T> array(T* first, std::size_t count) {
  return {count == 0 ? first : not_null(first), count};
}

template <typename Parameter, typename Argument>
Parameter as_parameter(Argument argument) {
  if constexpr (std::is_reference_v<Parameter>) {
    return *not_null(argument);
  } else if constexpr (std::is_same_v<Parameter, std::string_view>) {
    return not_null(argument);
  } else {
    return argument;
  }
}

template <typename Work, typename... Parameters, typename... Arguments>
void call_checked(void (Work::*work)(Parameters...) const, Arguments... arguments) {
  (Work().*work)(as_parameter<Parameters>(arguments)...);
}

/// Fills a slot with a lambda, and turns what that throws into a status. Where the lambda takes a
/// reference or a string_view for a pointer, null is refused.
template <typename Work, typename... Arguments>
void implement(OrtStatus* (*&slot)(Arguments...) noexcept, Work /*work*/) {
  slot = [](Arguments... arguments) noexcept {
    return status_of([&] { call_checked(&Work::operator(), arguments...); });
  };
}

/// For settings that change no result, and have no counterpart in minirt.
template <typename... Slots>
void accept_hints(Slots&... slots) {
  ((slots = [](auto...) noexcept -> OrtStatus* { return nullptr; }), ...);
}

/// For the functions that release a handle, which was made with `new`.
template <typename... Handles>
void release_by_delete(void (*&... slots)(Handles*)) {
  ((slots = [](Handles* handle) { delete handle; }), ...);
}

}  // namespace minirt::ort
