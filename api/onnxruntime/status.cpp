// Errors, under ONNX Runtime's codes.

#include <cstdlib>
#include <cstring>

#include "api/onnxruntime/table.h"
#include "minirt/error.h"

/// The message follows it in the same block.
struct OrtStatus {
  OrtErrorCode code;
  const char* message;
};

namespace minirt::ort {
namespace {

/// Null would mean success, so a status must be had even when no memory can.
OrtStatus no_memory = {ORT_FAIL, "the system could not allocate memory"};

OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept {
  const std::size_t bytes = std::strlen(message) + 1;
  auto* status = static_cast<OrtStatus*>(std::malloc(sizeof(OrtStatus) + bytes));
  if (status == nullptr) return &no_memory;
  *status = {code, static_cast<const char*>(std::memcpy(status + 1, message, bytes))};
  return status;
}

OrtErrorCode code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::InvalidArgument:
    case ErrorKind::InvalidInput: return ORT_INVALID_ARGUMENT;
    case ErrorKind::InvalidModel: return ORT_INVALID_GRAPH;
    case ErrorKind::Unsupported: return ORT_NOT_IMPLEMENTED;
    case ErrorKind::DeviceUnavailable: return ORT_EP_FAIL;
    default: return ORT_FAIL;
  }
}

}  // namespace

OrtStatus* status_of_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return make_status(failure.code(), failure.what());
  } catch (const Error& error) {
    return make_status(code_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return &no_memory;
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return make_status(ORT_RUNTIME_EXCEPTION, "a callback threw an exception");
  }
}

void add_status_functions(OrtApi& api) {
  api.CreateStatus = [](OrtErrorCode code, const char* message) noexcept {
    return make_status(code, message != nullptr ? message : "");
  };
  api.GetErrorCode = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->code : ORT_OK;
  };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->message : "";
  };
  api.ReleaseStatus = [](OrtStatus* status) {
    if (status != &no_memory) std::free(status);
  };
}

}  // namespace minirt::ort
