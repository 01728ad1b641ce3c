#pragma once

#include <cstdint>

#include "core/convert.h"
#include "minirt/dtype.h"

namespace minirt::cpu {

/// Converts contiguous elements on the calling thread, with the results of convert_elements (but
/// for the bits of a NaN), and with vectors for all common types. Equal types are copied.
class Cast {
 public:
  using Function = void (*)(const void* source, void* target, std::int64_t count);

  Cast(DType from, DType to, CastMode mode = {});

  /// The two arrays must not overlap.
  void operator()(const void* source, void* target, std::int64_t count) const {
    if (direct_ != nullptr) return direct_(source, target, count);
    convert_indirectly(source, target, count);
  }

 private:
  void convert_indirectly(const void* source, void* target, std::int64_t count) const;

  DType from_;
  DType to_;
  CastMode mode_;
  Function direct_ = nullptr;
  /// Two steps through a 32-bit type, where no single one exists.
  Function first_ = nullptr;
  Function second_ = nullptr;
};

}  // namespace minirt::cpu
