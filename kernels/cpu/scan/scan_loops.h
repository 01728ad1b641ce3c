#pragma once

// The innermost loops of the scan engine.

#include <cstdint>

#include "minirt/dtype.h"

namespace minirt::cpu {

/// Results that have yet to be combined with as many carries, element by element, into `y`.
struct Backlog {
  const void* results = nullptr;
  const void* carries = nullptr;
  /// Unless it streams, this may be one of the other two.
  void* y = nullptr;
  std::int64_t count = 0;
  bool streams = false;
};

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

struct ScanLoops {
  /// `carry` is a row. One batch starts from it and leaves its total there; for more, it must be
  /// the identity. The backlog is written meanwhile, so that memory is busy both ways while the
  /// core computes.
  void (*scan)(const ScanPiece& piece, void* carry, const Backlog& backlog);
  void (*write)(const Backlog& backlog);
};

/// For types of 32 or 64 bits.
ScanLoops find_scan_loops(DType type, bool multiply);

}  // namespace minirt::cpu
