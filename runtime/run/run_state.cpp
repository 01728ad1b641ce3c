#include "runtime/run/run_state.h"

#include "core/block_pool.h"
#include "core/format.h"
#include "core/limits.h"
#include "core/memory.h"
#include "core/poison.h"
#include "runtime/device/run.h"

namespace minirt {

namespace {

/// It may lie in an arena that is poisoned.
[[gnu::no_sanitize_address, gnu::noinline]] void touch(std::byte* place) {
  *place = {};
}

}  // namespace

void Profiler::add(const Node& node, const Kernel& kernel, Clock::time_point start) {
  const Clock::time_point end = Clock::now();
  StepProfile step{node.op,     std::string(kernel.name), {},           start - run_start_,
                   end - start, cpu::thread_index(),      kernel.flops, kernel.bytes};
  const std::scoped_lock lock(mutex_);
  steps_.emplace_back(&node, std::move(step));
}

void Profiler::report(const std::function<void(const StepProfile&)>& receiver) {
  for (auto& [node, step] : steps_) {
    step.nodes = node->original_names();
    receiver(step);
  }
}

void touch_pages(void* block, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (bytes < 32 * kHugePage) return;
  cpu::parallel_for(static_cast<std::int64_t>(bytes / kHugePage), [&](std::int64_t page) {
    touch(static_cast<std::byte*>(block) + page * kHugePage);
  });
}

Frame& RunState::frame(std::size_t program) {
  if (program >= frames_.size()) frames_.resize(program + 1);
  return frames_[program];
}

std::byte* RunState::arena(std::size_t bytes) {
  if (bytes <= arena_needed_) return arena_.get();
  // The arena outlives the run, so the run is charged for what it needs and not for what is there.
  const Limits* limits = current_limits();
  if (limits != nullptr && limits->memory) limits->memory->charge(bytes - arena_needed_);
  const bool grows = bytes > arena_capacity_;
  if (grows) {
    const LimitScope unlimited(nullptr);
    const PoolScope unpooled(nullptr);
    arena_.reset();
    arena_capacity_ = arena_needed_ = 0;
    arena_ = allocate(bytes);
    poison(arena_.get(), bytes);
    arena_capacity_ = bytes;
  }
  arena_needed_ = bytes;
  if (grows) touch_pages(arena_.get(), bytes);
  return arena_.get();
}

void RunState::finish_run() {
  constexpr std::size_t kAlwaysKept = std::size_t{16} << 20;
  constexpr int kPatience = 4;
  const bool is_oversized = arena_capacity_ > kAlwaysKept && arena_capacity_ / 4 > arena_needed_;
  oversized_runs_ = is_oversized ? oversized_runs_ + 1 : 0;
  if (oversized_runs_ >= kPatience) {
    arena_.reset();
    arena_capacity_ = 0;
  }
  arena_needed_ = 0;
  profiler = nullptr;
  described_plans = nullptr;
}

void RunState::copy(const Tensor& source, Tensor& target) const {
  if (source.is_on_host() && target.is_on_host()) return copy_on_host(source, target);
  device->copy(source, target);
}

Tensor RunState::allocate_beside(const Tensor& place, DType dtype, const Shape& shape) const {
  if (!place.is_on_host()) {
    require_numbers_for_device(dtype);
    return device->context().allocate(dtype, shape);
  }
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  touch_pages(tensor.mutable_raw_data(), tensor.byte_size());
  return tensor;
}

Tensor RunState::fetch(const Tensor& tensor) const {
  if (tensor.is_on_host() || !tensor.has_value()) return tensor.clone();
  Tensor on_host = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  copy(tensor, on_host);
  return on_host;
}

void RunState::require_reachable(const Tensor& tensor, const std::string& name) const {
  if (tensor.is_on_host() || (device && tensor.device() == device->context().name())) return;
  fail(ErrorKind::InvalidInput, "'{}' is in the memory of {}, but the model was loaded for {}",
       name, tensor.device(), device ? device->context().name() : "the CPU");
}

}  // namespace minirt
