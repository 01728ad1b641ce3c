// Sorting by keys, with no branch that depends on them. A key is a signed integer that sorts as its
// element does: NaN is the largest, and -0 equals 0.

#if defined(MINIRT_SORT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MINIRT_SORT_INL_H
#undef MINIRT_SORT_INL_H
#else
#define MINIRT_SORT_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>

#include "core/extents.h"
#include "core/limits.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, class V>
HWY_INLINE auto keys_of(D, V values) {
  const hn::RebindToSigned<D> di;
  using Key = hn::TFromD<decltype(di)>;
  const auto bits = hn::BitCast(di, values);
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    const auto largest = hn::Set(di, hwy::LimitsMax<Key>());
    const auto size = hn::And(bits, largest);
    return hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(values)), largest,
                          hn::IfNegativeThenElse(bits, hn::Neg(size), size));
  } else {
    return hn::Xor(bits, hn::Set(di, hwy::IsSigned<hn::TFromD<D>>() ? 0 : hwy::LimitsMin<Key>()));
  }
}

/// Writes whole vectors. With `reverses`, the largest element has the smallest key.
template <typename T, typename Key>
void make_keys(const T* x, std::int64_t count, bool reverses, Key* keys) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  constexpr auto kLanes = static_cast<std::int64_t>(hn::MaxLanes(d));
  const auto flip = hn::Set(di, reverses ? -1 : 0);
  for (std::int64_t at = 0; at < count; at += kLanes) {
    const auto values =
        at + kLanes <= count ? hn::LoadU(d, x + at) : hn::LoadN(d, x + at, count - at);
    hn::StoreU(hn::Xor(keys_of(d, values), flip), di, keys + at);
  }
}

/// Items and their keys, in memory that the caller gives.
template <typename Key>
class KeyedList {
 public:
  /// How many Keys that memory must hold.
  static std::int64_t room_for(std::int64_t capacity) { return 4 * round_up(capacity, kLanes); }

  KeyedList(Key* memory, std::int64_t capacity)
      : keys(memory),
        items(memory + room_for(capacity) / 4),
        spare_keys_(memory + room_for(capacity) / 2),
        spare_items_(spare_keys_ + room_for(capacity) / 4) {}

  HWY_INLINE void add(Key key, std::int64_t item) {
    keys[count] = key;
    items[count++] = static_cast<Key>(item);
  }

  /// By rising key. Equal ones keep their order.
  void sort(Pace& pace) {
    if (count > 12 * kLanes) return sort_by_digits(pace);
    pace.add(count * 16);
    sort_by_ranks();
  }

  Key* keys;
  Key* items;
  std::int64_t count = 0;

 private:
  using D = hn::ScalableTag<Key>;
  using Bits = std::make_unsigned_t<Key>;
  static constexpr std::int64_t kLanes = hn::MaxLanes(D());

  /// An item's place is the number of those that come before it.
  void sort_by_ranks() {
    const D d;
    for (std::int64_t first = 0; first < count; first += kLanes) {
      const std::int64_t end = std::min(count, first + kLanes);
      const auto own = hn::LoadU(d, keys + first);
      auto ranks = hn::Set(d, static_cast<Key>(first));
      for (std::int64_t other = 0; other < first; ++other) {
        ranks = hn::Add(ranks, hn::VecFromMask(d, hn::Gt(hn::Set(d, keys[other]), own)));
      }
      auto distance = hn::Iota(d, 0);
      for (std::int64_t other = first; other < end; ++other) {
        const auto key = hn::Set(d, keys[other]);
        const auto wins_tie = hn::And(hn::Eq(key, own), hn::Gt(distance, hn::Zero(d)));
        ranks = hn::Sub(ranks, hn::VecFromMask(d, hn::Or(hn::Lt(key, own), wins_tie)));
        distance = hn::Sub(distance, hn::Set(d, 1));
      }
      for (std::int64_t other = end; other < count; ++other) {
        ranks = hn::Sub(ranks, hn::VecFromMask(d, hn::Lt(hn::Set(d, keys[other]), own)));
      }
      HWY_ALIGN std::array<Key, kLanes> places;
      hn::Store(ranks, d, places.data());
      for (std::int64_t at = first; at < end; ++at) move(at, places[at - first]);
    }
    swap_in_spares();
  }

  /// The lowest digit first, and only those in which the keys differ.
  void sort_by_digits(Pace& pace) {
    Key least = keys[0];
    Key greatest = least;
    Bits differing = 0;
    for_each(pace, [&](std::int64_t at) {
      least = std::min(least, keys[at]);
      greatest = std::max(greatest, keys[at]);
      differing |= keys[at] ^ keys[0];
    });
    const auto base = static_cast<Bits>(least);
    const auto end = static_cast<int>(std::bit_width(static_cast<Bits>(greatest) - base));
    const int width = count < 4096 ? 8 : 11;
    const Bits digits = Bits{1} << width;
    for (int shift = std::countr_zero(differing); shift < end; shift += width) {
      const auto digit = [=, own = keys](std::int64_t at) {
        return (static_cast<Bits>(own[at]) - base) >> shift & (digits - 1);
      };
      std::array<Key, 1 << 11> places;
      std::fill_n(places.begin(), digits, 0);
      for_each(pace, [&](std::int64_t at) { ++places[digit(at)]; });
      std::exclusive_scan(places.begin(), places.begin() + digits, places.begin(), Key{0});
      for_each(pace, [&](std::int64_t at) HWY_ATTR { move(at, places[digit(at)]++); });
      swap_in_spares();
    }
  }

  template <typename Visit>
  HWY_INLINE void for_each(Pace& pace, Visit visit) const {
    constexpr std::int64_t kPiece = 1 << 14;
    for (std::int64_t first = 0; first < count; first += kPiece) {
      const std::int64_t end = std::min(count, first + kPiece);
      pace.add(end - first);
      for (std::int64_t at = first; at < end; ++at) visit(at);
    }
  }

  HWY_INLINE void move(std::int64_t from, std::int64_t to) {
    spare_keys_[to] = keys[from];
    spare_items_[to] = items[from];
  }

  void swap_in_spares() {
    std::swap(keys, spare_keys_);
    std::swap(items, spare_items_);
  }

  Key* spare_keys_;
  Key* spare_items_;
};

}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
