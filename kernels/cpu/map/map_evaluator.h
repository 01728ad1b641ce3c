#pragma once

#include <cstdint>
#include <memory>

#include "core/map_program.h"

namespace minirt::cpu {

/// Runs an elementwise program over a rectangle, on the calling thread. The map engine and the
/// epilogues of matrix products share it.
class MapEvaluator {
 public:
  struct Input {
    const void* data;
    std::int64_t row_stride;
    /// 0 or 1.
    std::int64_t column_stride;
  };

  explicit MapEvaluator(const MapProgram& program);

  /// The output may be the very same memory as an input of its type and strides.
  void run(const Input* inputs, void* output, std::int64_t output_row_stride, std::int64_t rows,
           std::int64_t columns) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace minirt::cpu
