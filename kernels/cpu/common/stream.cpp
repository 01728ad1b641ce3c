#include "kernels/cpu/common/stream.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/os.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/common/stream.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void stream_lines(const std::byte* source, std::byte* target, std::int64_t bytes) {
  const hn::ScalableTag<std::uint8_t> d;
  const auto* from = reinterpret_cast<const std::uint8_t*>(source);
  auto* to = reinterpret_cast<std::uint8_t*>(target);
  for (std::int64_t line = 0; line < bytes; line += kCacheLine) {
#pragma GCC unroll 4
    for (std::size_t at = 0; at < kCacheLine; at += hn::MaxLanes(d)) {
      hn::Stream(hn::LoadU(d, from + line + at), d, to + line + at);
    }
  }
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(stream_lines);

bool exceeds_cache(std::int64_t bytes) {
  // The last level also holds weights and the work of other cores, and the larger it is, the more
  // cores share it.
  static const std::size_t share = std::min(os::cache_size(3), std::size_t{32} << 20) / 3;
  return static_cast<std::size_t>(bytes) > share;
}

namespace {

void stream_bytes(const std::byte* source, std::byte* target, std::int64_t bytes) {
  const auto [begin, end] = whole_lines(target, bytes);
  HWY_DYNAMIC_DISPATCH(stream_lines)(source + begin, target + begin, end - begin);
  if (begin > 0) std::memcpy(target, source, begin);
  if (end < bytes) std::memcpy(target + end, source + end, bytes - end);
}

}  // namespace

RunWriter::RunWriter(DType from, DType to, CastMode mode)
    : cast_(from, to, mode),
      converts_(from != to),
      source_size_(static_cast<std::int64_t>(dtype_size(from))),
      target_size_(static_cast<std::int64_t>(dtype_size(to))) {}

void RunWriter::stream(const std::byte* source, std::byte* target, std::int64_t count) const {
  if (!converts_) return stream_bytes(source, target, count * target_size_);
  constexpr std::int64_t kPiece = 1024;
  alignas(kCacheLine) std::array<std::byte, kPiece * sizeof(double)> converted;
  for (std::int64_t done = 0; done < count; done += kPiece) {
    const std::int64_t length = std::min(kPiece, count - done);
    cast_(source + done * source_size_, converted.data(), length);
    stream_bytes(converted.data(), target + done * target_size_, length * target_size_);
  }
}

void finish_streaming() {
  hwy::FlushStream();
}

}  // namespace minirt::cpu
#endif
