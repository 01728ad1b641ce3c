#pragma once

#include <stdexcept>
#include <string>

#include "minirt/export.h"

namespace minirt {

/// What went wrong, for code that reacts to it. Later versions may add kinds.
enum class ErrorKind {
  InvalidArgument,    ///< The API was misused, or an option is wrong.
  InvalidInput,       ///< The inputs or output buffers do not fit the model.
  InvalidModel,       ///< The model cannot be read, or breaks ONNX's rules.
  Unsupported,        ///< The model is valid, but uses something that minirt lacks.
  RunFailed,          ///< A node failed on these values, as with an index out of range.
  OutOfMemory,        ///< The memory limit, or the machine's memory, would be exceeded.
  Timeout,            ///< The time limit was reached.
  Cancelled,          ///< The caller asked to stop.
  DeviceUnavailable,  ///< The device is missing.
  WriteFailed,        ///< A file could not be written.
};

/// The only exception that minirt throws.
class MINIRT_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace minirt
