#include "kernels/device.h"

#include <dlfcn.h>

#include <charconv>

#include "core/format.h"

namespace minirt {
namespace {

OpenDevice* load_cuda_module() {
  constexpr const char* kModule = "libminirt_cuda.so";
  // The usual search applies, and libminirt's run path holds its own folder. Nothing unloads it.
  void* const module = dlopen(kModule, RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "minirt_open_device") : nullptr;
  if (entry != nullptr) return reinterpret_cast<OpenDevice*>(entry);
  fail(ErrorKind::DeviceUnavailable,
       "the CUDA module {}, which is built where nvcc and cuDNN are found, cannot be loaded: {}",
       kModule, dlerror());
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
