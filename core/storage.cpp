#include "core/storage.h"

#include <charconv>

#include "core/extents.h"
#include "core/format.h"
#include "core/limits.h"
#include "core/memory.h"

namespace minirt {
namespace {

/// A tensor that is not empty, as stretches of `used` bytes that start `pitch` bytes apart.
struct Stretches {
  explicit Stretches(const Tensor& tensor) : used(tensor.byte_size()), pitch(used) {
    const std::optional<Tensor::Room> room = tensor.room();
    if (!room || tensor.is_dense()) return;
    const std::span inner = std::span(tensor.shape()).subspan(room->axis + 1);
    used = tensor.shape()[room->axis] * byte_count(tensor.dtype(), inner);
    pitch = room->capacity * byte_count(tensor.dtype(), inner);
  }

  std::size_t offset_of(std::size_t byte) const { return byte / used * pitch + byte % used; }

  std::size_t used;
  std::size_t pitch;
};

}  // namespace

std::optional<int> gpu_ordinal(std::string_view device) {
  if (device == "cpu") return {};
  constexpr std::string_view kPrefix = "cuda:";
  const std::string_view digits = device.starts_with(kPrefix) ? device.substr(kPrefix.size()) : "";
  int ordinal = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), ordinal);
  if (device != "cuda" && (error != std::errc() || end != digits.end() || ordinal < 0)) {
    fail(ErrorKind::InvalidArgument, "the device '{}' is none of cpu, cuda and cuda:N", device);
  }
  return ordinal;
}

AddressRange address_range(const Tensor& tensor) {
  std::size_t bytes = tensor.buffer_size().value_or(tensor.size()) * dtype_size(tensor.dtype());
  if (const std::optional<Tensor::Room> room = tensor.room()) {
    bytes = dtype_size(tensor.dtype());
    for (std::size_t axis = 0; axis < tensor.shape().size(); ++axis) {
      bytes *= axis == room->axis ? room->capacity : tensor.shape()[axis];
    }
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(tensor.address());
  return {begin, begin + bytes};
}

void copy_stretches(const Tensor& source, Tensor& target, CopyBytes copy) {
  if (source.size() == 0) return;
  const Stretches from(source);
  const Stretches to(target);
  // The shorter divides the longer, since each spans some last axes of the one shape.
  const std::size_t bytes = std::min(from.used, to.used);
  const auto* first_source = static_cast<const std::byte*>(source.address());
  auto* first_target = static_cast<std::byte*>(target.mutable_address());
  for (std::size_t done = 0; done < source.byte_size(); done += bytes) {
    copy(first_target + to.offset_of(done), first_source + from.offset_of(done), bytes);
  }
}

void copy_on_host(const Tensor& source, Tensor& target) {
  Pace pace;
  copy_stretches(source, target, [&](void* to, const void* from, std::size_t bytes) {
    copy_bytes(to, from, bytes);
    pace.add(Pace::kAllocation + static_cast<std::int64_t>(bytes / 4));
  });
}

}  // namespace minirt
