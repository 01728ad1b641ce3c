#include "runtime/device/context.h"

#include "core/format.h"
#include "core/log.h"
#include "core/storage.h"
#include "core/weights/weights.h"
#include "kernels/cpu/prepare.h"

namespace minirt {

void require_numbers_for_device(DType dtype) {
  if (holds_numbers(dtype)) return;
  fail(ErrorKind::InvalidInput, "a tensor of {} cannot be in a device's memory", dtype);
}

void queue_copy(DeviceQueue& queue, const Tensor& source, Tensor& target) {
  copy_stretches(source, target, [&](void* to, const void* from, std::size_t bytes) {
    queue.copy(to, from, bytes);
  });
}

Tensor DeviceContext::allocate(DType dtype, const Shape& shape) const {
  const std::shared_ptr<std::byte> memory = device_->allocate(byte_count(dtype, shape));
  return Tensor::device_view(name_, dtype, memory.get(), shape, memory);
}

void DeviceContext::copy(const Tensor& source, Tensor& target) {
  const std::scoped_lock lock(mutex_);
  queue_->run([&] { queue_copy(*queue_, source, target); });
}

Tensor DeviceContext::resident(const Tensor& constant) {
  const std::scoped_lock lock(mutex_);
  if (uploads_.size() >= next_sweep_) {
    std::erase_if(uploads_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * uploads_.size() + 16;
  }
  auto& known = uploads_[{constant.raw_data(), constant.dtype(), constant.shape()}];
  std::shared_ptr<const Upload> upload = known.lock();
  if (upload == nullptr) {
    Tensor target = allocate(constant.dtype(), constant.shape());
    copy(constant, target);
    known = upload = std::make_shared<const Upload>(Upload{constant, target});
  }
  Tensor on_device = upload->on_device;
  return Tensor::device_view(name_, constant.dtype(), on_device.mutable_address(),
                             on_device.shape(), upload);
}

std::shared_ptr<const PackedWeights> DeviceContext::pack(const Weights& weights) {
  const std::scoped_lock lock(mutex_);
  return device_->pack(weights, *queue_);
}

std::shared_ptr<const PackedWeights> DeviceContext::packed_for_cpu(const PackedWeights& packed,
                                                                   std::int64_t groups) {
  const auto& on_device = static_cast<const DeviceWeights&>(packed);
  const Extents& shape = on_device.shape;
  const std::int64_t taps = element_count(std::span(shape).subspan(2));
  Tensor by_tap = Tensor::uninitialized(DType::Float32, {shape[0], taps, shape[1]});
  {
    const std::scoped_lock lock(mutex_);
    queue_->run(
        [&] { queue_->copy(by_tap.mutable_raw_data(), on_device.data.get(), by_tap.byte_size()); });
  }
  Tensor filters = Tensor::uninitialized(DType::Float32, shape);
  const void* source = by_tap.raw_data();
  void* target = filters.mutable_raw_data();
  const Extents extents = {shape[0], shape[1], taps};
  cpu::prepare(CopyProblem{DType::Float32,
                           DType::Float32,
                           extents,
                           {taps * shape[1], 1, shape[1]},
                           dense_strides(extents)})
      .run({&source, &target});
  return cpu::pack(Weights::of(filters), {.groups = groups});
}

void DeviceContext::note_runs_on_cpu(const Node& node) {
  const std::scoped_lock lock(mutex_);
  if (!noted_operators_.insert(node.op).second) return;
  log_message(LogLevel::Warning,
              "{} (first at the node '{}') has no CUDA kernel for its operands, so it runs on the "
              "CPU, with copies at the border",
              node.op, node.name);
}

}  // namespace minirt
