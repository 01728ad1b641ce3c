#include "kernels/cpu/copy/copy_loops.h"

#include <cstring>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/copy/copy_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <std::int64_t kBytes>
HWY_INLINE void move_exactly(const std::byte* source, std::byte* target, std::int64_t /*bytes*/) {
  if constexpr (kBytes <= 16) {
    std::memcpy(target, source, kBytes);
  } else {
    const hn::CappedTag<std::uint8_t, kBytes> d;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < kBytes; at += hn::MaxLanes(d)) {
      hn::StoreU(hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(source) + at), d,
                 reinterpret_cast<std::uint8_t*>(target) + at);
    }
  }
}

/// For one to two times kBytes: the moves overlap.
template <std::int64_t kBytes>
HWY_INLINE void move_both_ends(const std::byte* source, std::byte* target, std::int64_t bytes) {
  move_exactly<kBytes>(source, target, kBytes);
  move_exactly<kBytes>(source + bytes - kBytes, target + bytes - kBytes, kBytes);
}

HWY_INLINE void move_lines(const std::byte* source, std::byte* target, std::int64_t bytes) {
  const std::int64_t last = bytes - 64;
  for (std::int64_t at = 0; at < last; at += 64) move_exactly<64>(source + at, target + at, 64);
  move_exactly<64>(source + last, target + last, 64);
}

HWY_INLINE void move_long_run(const std::byte* source, std::byte* target, std::int64_t bytes) {
  std::memcpy(target, source, bytes);
}

template <auto kMove>
void follow_table(const CopyPattern& pattern, const std::byte* source, std::byte* target,
                  Lookahead* ahead) {
  const std::int64_t unit = pattern.unit;
  const Loop repeat = pattern.repeat;
  for (std::int64_t step = 0; step <= repeat.extent; ++step) {
    const std::int64_t entries = step < repeat.extent ? std::ssize(pattern.table) : pattern.tail;
    if (ahead != nullptr) ahead->keep_up(entries * unit);
#pragma GCC unroll 4
    for (const auto& entry : std::span(pattern.table).first(entries)) {
      kMove(source + entry.source, target + entry.target, unit);
    }
    source += repeat.source;
    target += repeat.target;
  }
}

CopyLoop choose_table_loop(std::int64_t unit) {
  if (unit == 1) return follow_table<move_exactly<1>>;
  if (unit == 2) return follow_table<move_exactly<2>>;
  if (unit == 4) return follow_table<move_exactly<4>>;
  if (unit == 8) return follow_table<move_exactly<8>>;
  if (unit < 4) return follow_table<move_both_ends<2>>;
  if (unit < 8) return follow_table<move_both_ends<4>>;
  if (unit <= 16) return follow_table<move_both_ends<8>>;
  if (unit <= 32) return follow_table<move_both_ends<16>>;
  if (unit <= 64) return follow_table<move_both_ends<32>>;
  if (unit <= 1024) return follow_table<move_lines>;
  return follow_table<move_long_run>;
}

template <typename D>
void fill(const CopyPattern& pattern, const std::byte* source, std::byte* target,
          Lookahead* /*ahead*/) {
  const hn::Repartition<std::uint8_t, D> d;
  constexpr std::int64_t kStep = hn::MaxLanes(d);
  const Loop repeat = pattern.repeat;
  const std::int64_t last = pattern.along_target.extent * pattern.unit - kStep;
  for (std::int64_t step = 0; step < repeat.extent; ++step) {
    hn::TFromD<D> value;
    std::memcpy(&value, source + step * repeat.source, sizeof(value));
    const auto values = hn::BitCast(d, hn::Set(D(), value));
    auto* row = reinterpret_cast<std::uint8_t*>(target + step * repeat.target);
    for (std::int64_t at = 0; at < last; at += kStep) hn::StoreU(values, d, row + at);
    hn::StoreU(values, d, row + last);
  }
}

CopyLoop choose_fill_loop(const CopyPattern& pattern) {
  const std::int64_t bytes = pattern.along_target.extent * pattern.unit;
  return choose_by_unit(pattern.unit, [&]<typename T>(T) -> CopyLoop {
    if (bytes >= HWY_MAX_BYTES) return fill<hn::ScalableTag<T>>;
    return bytes >= 16 ? fill<hn::Full128<T>> : nullptr;
  });
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(choose_table_loop);
HWY_EXPORT(choose_fill_loop);

CopyLoop find_table_loop(std::int64_t unit) {
  return HWY_DYNAMIC_DISPATCH(choose_table_loop)(unit);
}

CopyLoop find_fill_loop(const CopyPattern& pattern) {
  return HWY_DYNAMIC_DISPATCH(choose_fill_loop)(pattern);
}

}  // namespace minirt::cpu
#endif
