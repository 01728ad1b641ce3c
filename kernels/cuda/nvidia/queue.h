#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "kernels/cuda/platform.h"
#include "kernels/device.h"

namespace minirt::cuda {

/// Throws unless the call succeeded. `action` completes "failed to ...".
void check(cudaError_t status, std::string_view action);

template <auto destroy>
struct Destroyer {
  void operator()(auto* handle) const { destroy(handle); }
};

/// Owns one of NVIDIA's handles.
template <typename Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

/// Makes a GPU the thread's current one, and then gives the host program its own back.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int outer_ = 0;
  int inner_;
};

std::unique_ptr<DeviceQueue> make_stream_queue(int ordinal);

/// The stream of the queue that is running on this thread.
cudaStream_t current_stream();

/// Where that queue keeps its cuDNN handle.
std::shared_ptr<void>& current_cudnn_handle();

}  // namespace minirt::cuda
