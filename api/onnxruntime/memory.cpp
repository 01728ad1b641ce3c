// Allocators, and the descriptions of where memory lies.

#include "api/onnxruntime/memory.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "api/onnxruntime/table.h"
#include "minirt/device.h"

struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

namespace minirt::ort {
namespace {

constexpr std::uint32_t kNvidia = 0x10de;

/// Gives a class the functions of an OrtAllocator, none of which may throw.
class Allocator : public OrtAllocator {
 public:
  explicit Allocator(OrtMemoryInfo memory) : OrtAllocator{}, memory_(std::move(memory)) {
    version = ORT_API_VERSION;
    Reserve = Alloc = [](OrtAllocator* self, std::size_t bytes) -> void* {
      try {
        return bytes > 0 ? static_cast<Allocator*>(self)->allocate(bytes) : nullptr;
      } catch (const std::exception&) {
        return nullptr;
      }
    };
    Free = [](OrtAllocator* self, void* block) { static_cast<Allocator*>(self)->free(block); };
    Info = describe;
  }
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator() = default;

  static const OrtMemoryInfo* describe(const OrtAllocator* self) {
    return &static_cast<const Allocator*>(self)->memory_;
  }

 private:
  virtual void* allocate(std::size_t bytes) {
    constexpr std::size_t kAlignment = 64;
    void* block = nullptr;
    return posix_memalign(&block, kAlignment, bytes) == 0 ? block : nullptr;
  }
  virtual void free(void* block) { std::free(block); }

  OrtMemoryInfo memory_;
};

class DeviceAllocator : public Allocator {
 public:
  DeviceAllocator(Model model, const OrtMemoryInfo& memory)
      : Allocator(memory), model_(std::move(model)) {}

 private:
  void* allocate(std::size_t bytes) override {
    const Shape shape = {static_cast<std::int64_t>(bytes)};
    const DeviceTensor block = to_device(model_, Tensor::zeros(DType::UInt8, shape));
    const std::scoped_lock lock(mutex_);
    owners_[block.data] = block.owner;
    return block.data;
  }
  void free(void* block) override {
    const std::scoped_lock lock(mutex_);
    owners_.erase(block);
  }

  Model model_;
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<const void>> owners_;
};

/// Never destroyed, since programs free memory in their own static destructors.
Allocator& default_allocator() {
  static Allocator& only = *new Allocator({});
  return only;
}

OrtMemoryInfo named_memory(std::string_view name, OrtAllocatorType type, int id,
                           OrtMemType memory_type) {
  OrtMemoryInfo memory{std::string(name), type, id, memory_type};
  if (name == "Cpu") return memory;
  if (name != "Cuda" && name != "CudaPinned") {
    refuse("minirt has no memory named '" + memory.name + "', only Cpu, Cuda and CudaPinned");
  }
  if (name == "Cuda") memory.device_type = OrtMemoryInfoDeviceType_GPU;
  memory.vendor = kNvidia;
  return memory;
}

void add_memory_info_functions(OrtApi& api) {
  using Info = OrtMemoryInfo;
  implement(api.CreateMemoryInfo,
            [](std::string_view name, OrtAllocatorType type, int id, OrtMemType memory_type,
               Info*& out) { out = new Info(named_memory(name, type, id, memory_type)); });
  implement(api.CreateCpuMemoryInfo, [](OrtAllocatorType type, OrtMemType memory_type, Info*& out) {
    out = new Info(named_memory("Cpu", type, 0, memory_type));
  });
  implement(
      api.CreateMemoryInfo_V2,
      [](std::string_view name, OrtMemoryInfoDeviceType device_type, std::uint32_t vendor, int id,
         OrtDeviceMemoryType kind, std::size_t /*alignment*/, OrtAllocatorType type, Info*& out) {
        const bool is_default = kind == OrtDeviceMemoryType_DEFAULT;
        const OrtMemType memory_type = is_default ? OrtMemTypeDefault : OrtMemTypeCPU;
        out = new Info{std::string(name), type, id, memory_type, device_type, vendor};
      });
  implement(api.CompareMemoryInfo,
            [](const Info& one, const Info& other, int& out) { out = one == other ? 0 : -1; });
  implement(api.MemoryInfoGetName,
            [](const Info& memory, const char*& out) { out = memory.name.c_str(); });
  implement(api.MemoryInfoGetId, [](const Info& memory, int& out) { out = memory.id; });
  implement(api.MemoryInfoGetMemType,
            [](const Info& memory, OrtMemType& out) { out = memory.memory_type; });
  implement(api.MemoryInfoGetType,
            [](const Info& memory, OrtAllocatorType& out) { out = memory.allocator_type; });
  api.MemoryInfoGetDeviceType = [](const Info* memory, OrtMemoryInfoDeviceType* out) {
    *out = memory->device_type;
  };
  api.MemoryInfoGetDeviceMemType = [](const Info* memory) noexcept {
    const bool is_pinned = memory->vendor != 0 && memory->is_on_host();
    return is_pinned ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT;
  };
  api.MemoryInfoGetVendorId = [](const Info* memory) noexcept { return memory->vendor; };
  release_by_delete(api.ReleaseMemoryInfo);
}

/// minirt plans its own memory, so these settings are only handed out and taken back.
void add_arena_functions(OrtApi& api) {
  implement(api.CreateArenaCfg,
            [](std::size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  implement(api.CreateArenaCfgV2, [](const char* const*, const std::size_t*, std::size_t,
                                     OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  implement(api.CreatePrepackedWeightsContainer,
            [](OrtPrepackedWeightsContainer*& out) { out = new OrtPrepackedWeightsContainer; });
  release_by_delete(api.ReleaseArenaCfg, api.ReleasePrepackedWeightsContainer);
  accept_hints(api.CreateAndRegisterAllocator, api.CreateAndRegisterAllocatorV2,
               api.RegisterAllocator, api.UnregisterAllocator);
}

}  // namespace

const OrtMemoryInfo& host_memory() {
  return *Allocator::describe(&default_allocator());
}

bool is_host_allocator(const OrtAllocator& allocator) {
  return allocator.Info == Allocator::describe && allocator.Info(&allocator)->is_on_host();
}

OrtAllocator* make_allocator(const Model& model, const OrtMemoryInfo& memory) {
  if (memory.is_on_host()) return new Allocator(memory);
  if (device_name(model) == "cpu") refuse("the session has no allocator for " + memory.device());
  return new DeviceAllocator(model, memory);
}

void* allocate_bytes(OrtAllocator& allocator, std::size_t bytes) {
  void* block = allocator.Alloc(&allocator, std::max<std::size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

Allocated<char> copy_text(OrtAllocator& allocator, std::string_view text) {
  Allocated<char> copy = allocate_array<char>(allocator, text.size() + 1);
  *std::ranges::copy(text, copy.get()).out = '\0';
  return copy;
}

void add_memory_functions(OrtApi& api) {
  add_memory_info_functions(api);
  add_arena_functions(api);
  implement(api.GetAllocatorWithDefaultOptions,
            [](OrtAllocator*& out) { out = &default_allocator(); });
  implement(api.GetSharedAllocator, [](OrtEnv*, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    out = memory.is_on_host() ? &default_allocator() : nullptr;
  });
  implement(api.AllocatorAlloc, [](OrtAllocator& allocator, std::size_t bytes, void*& out) {
    out = bytes > 0 ? allocate_bytes(allocator, bytes) : nullptr;
  });
  implement(api.AllocatorFree,
            [](OrtAllocator& allocator, void* block) { allocator.Free(&allocator, block); });
  implement(api.AllocatorGetInfo, [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
    out = allocator.Info(&allocator);
  });
  api.ReleaseAllocator = [](OrtAllocator* allocator) {
    if (allocator != &default_allocator()) delete static_cast<Allocator*>(allocator);
  };
}

}  // namespace minirt::ort
