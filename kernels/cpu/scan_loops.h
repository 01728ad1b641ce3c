#pragma once

// The innermost loops of the scan engine.

#include <cstdint>

#include "minirt/dtype.h"

namespace minirt::cpu {

/// Contiguous elements of the shape (batch, rows, width), to be scanned along the rows.
struct ScanPiece {
  const void* x;
  void* y;
  /// As many elements that will be read later, and are fetched meanwhile.
  const void* upcoming;
  std::int64_t batch;
  std::int64_t rows;
  std::int64_t width;
  bool exclusive;
  bool reverse;
};

/// Each batch starts from `carry`, which is a row. A single one leaves its total there.
using ScanLoop = void (*)(const ScanPiece& piece, void* carry);

/// For types of 32 or 64 bits.
ScanLoop find_scan_loop(DType type, bool multiply);

}  // namespace minirt::cpu
