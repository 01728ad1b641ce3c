#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "core/memory.h"
#include "kernels/kernel.h"
#include "minirt/tensor.h"

namespace minirt::cpu {

/// Finds strings or numbers among a vector of keys. Of equal keys the last counts, and all NaNs are
/// equal. What is not there has the place `size()`.
class KeyTable {
 public:
  explicit KeyTable(Tensor keys);

  const Tensor& keys() const { return keys_; }
  std::int64_t size() const { return keys_.size(); }

  /// For `count` elements of the keys' type, as kernels see them.
  void find(const void* elements, std::int64_t count, std::int64_t* places) const;

  /// For keys that are integers.
  std::int64_t place_of(std::int64_t integer) const {
    const auto code = static_cast<std::uint64_t>(integer);
    return direct_.empty() ? slots_[probe(code, [](std::int64_t) { return true; })].place
                           : direct_[std::min(code - lowest_, direct_.size() - 1)];
  }

 private:
  /// A code is a number's bits, or a string's hash.
  struct Slot {
    std::uint64_t code;
    std::int64_t place;
  };

  /// The slot that has the code and passes the test, or else an empty one.
  template <typename IsSame>
  std::size_t probe(std::uint64_t code, IsSame is_same) const {
    std::size_t at = (code ^ code >> 32) * multiplier_ >> shift_;
    while (slots_[at].place != size() && (slots_[at].code != code || !is_same(slots_[at].place)))
      at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  /// Calls `visit(index, code, is_same)` for each element.
  template <typename Visit>
  void for_each_code(const void* elements, std::int64_t count, Visit visit) const;

  Tensor keys_;
  /// For integers that lie close together: the place of each from the lowest on, and of any other.
  ChargedArray<std::int64_t> direct_{0};
  std::uint64_t lowest_ = 0;
  ChargedArray<Slot> slots_{0};
  std::uint64_t multiplier_ = 0;
  int shift_ = 0;
};

/// Inputs: `count` elements of the keys' type; and a value for each key, and one for any other
/// element. Outputs: the elements' values.
Kernel prepare_lookup(std::shared_ptr<const KeyTable> table, std::int64_t count, DType value_type);

/// Inputs: the same elements. Outputs: a float32 for each of them and each key.
Kernel prepare_one_hot(std::shared_ptr<const KeyTable> table, std::int64_t count, bool is_strict);

}  // namespace minirt::cpu
