#pragma once

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "minirt/model.h"

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory_type = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device_type = OrtMemoryInfoDeviceType_CPU;
  std::uint32_t vendor = 0;

  bool operator==(const OrtMemoryInfo&) const = default;

  bool is_on_host() const {
    return device_type == OrtMemoryInfoDeviceType_CPU || memory_type != OrtMemTypeDefault;
  }
  /// As minirt spells it.
  std::string device() const { return is_on_host() ? "cpu" : "cuda:" + std::to_string(id); }
};

namespace minirt::ort {

const OrtMemoryInfo& host_memory();

/// Whether it is one of ours for the host, whose memory is then as good as a Tensor's own.
bool is_host_allocator(const OrtAllocator& allocator);

/// An allocator for the host, or for the GPU that the model was loaded for.
OrtAllocator* make_allocator(const Model& model, const OrtMemoryInfo& memory);

struct FreeWith {
  OrtAllocator* allocator;

  void operator()(void* block) const { allocator->Free(allocator, block); }
};

/// Memory that goes to the caller, unless something fails first.
template <typename T>
using Allocated = std::unique_ptr<T, FreeWith>;

/// Never null.
void* allocate_bytes(OrtAllocator& allocator, std::size_t bytes);

template <typename T>
Allocated<T> allocate_array(OrtAllocator& allocator, std::size_t count) {
  return {static_cast<T*>(allocate_bytes(allocator, count * sizeof(T))), {&allocator}};
}

/// With a 0 after it.
Allocated<char> copy_text(OrtAllocator& allocator, std::string_view text);

}  // namespace minirt::ort
