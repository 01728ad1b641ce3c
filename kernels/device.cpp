#include "kernels/device.h"

#include <charconv>

#include "core/format.h"
#include "core/os.h"

namespace minirt {
namespace {

OpenDevice* load_cuda_module() {
  constexpr const char* kModule = "libminirt_cuda.so";
  try {
    return reinterpret_cast<OpenDevice*>(os::find_in_module(kModule, "minirt_open_device"));
  } catch (const Error& cause) {
    fail(cause.kind(),
         "the CUDA module {}, which is built where nvcc and cuDNN are found, cannot be loaded: {}",
         kModule, cause.what());
  }
}

}  // namespace

const Device* open_device(std::string_view name, bool allow_tf32) {
  if (name == "cpu") return nullptr;
  constexpr std::string_view kPrefix = "cuda:";
  const std::string_view digits = name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "";
  int ordinal = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), ordinal);
  if (name != "cuda" && (error != std::errc() || end != digits.end() || ordinal < 0)) {
    fail(ErrorKind::InvalidArgument, "the device '{}' is none of cpu, cuda and cuda:N", name);
  }
  try {
    return load_cuda_module()({ordinal, allow_tf32});
  } catch (const Error& cause) {
    fail(cause.kind(), "the device '{}' cannot be used: {}", name, cause.what());
  }
}

}  // namespace minirt
