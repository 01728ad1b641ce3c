#pragma once

// Cuts the results of products into blocks, and shares those among the threads.

#include <cstdint>

#include "core/function_ref.h"

namespace minirt::cpu {

/// A rectangle of a matrix.
struct Block {
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// `count` products of m x k by k x n.
struct ProductShape {
  std::int64_t count;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

/// With this many rows, a block of floats hides the time that its weights take to come from memory.
constexpr std::int64_t kAmpleRows = 48;

/// The start of one of `parts` nearly equal parts of `total`, which are made of whole units.
std::int64_t part_start(std::int64_t total, std::int64_t unit, std::int64_t parts,
                        std::int64_t part);

/// The team's size if each thread should keep to its own rows, which it has in cache from the step
/// before, or 1 if they are too few. Activations that cross between cores cost more than weights,
/// which are prefetched.
std::int64_t row_groups_of(std::int64_t rows, std::int64_t ample_rows = kAmpleRows);

struct Tiling {
  ProductShape shape;
  /// The multiply-adds that the kernel does in the time of one instruction.
  std::int64_t lanes;
  std::int64_t tile_rows;
  std::int64_t panel_width;
  /// Those that the cache holds.
  std::int64_t most_rows;
  /// Those that make up for fetching or decoding a block's weights.
  std::int64_t ample_rows = kAmpleRows;
  /// Whether each block converts its rows first. Rows are then cut before columns, in whole tiles.
  bool converts_rows = false;
  /// More of them even out the threads, but each starts its stream of weights anew.
  std::int64_t tasks_per_thread = 4;
  /// Where tasks are long, up to so many shorten the wait for the last one.
  std::int64_t most_tasks_per_thread = 0;

  std::int64_t most_tasks() const;

  /// Calls `body(product, block)` in parallel, for blocks that cover every result. The threads
  /// steer only where the result is cut, which changes no sum.
  void for_each_block(FunctionRef<void(std::int64_t, const Block&)> body) const;
};

}  // namespace minirt::cpu
