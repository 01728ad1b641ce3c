// The scan engine. A strip is some columns of one outer index, along the whole scanned axis.
// Threads take whole strips if there are enough. Otherwise they take blocks of one: each finds its
// block's total, which brings the block into the cache, passes a carry on, and only then scans the
// block.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <thread>

#include "core/dtype.h"
#include "core/limits.h"
#include "kernels/cpu/cast.h"
#include "kernels/cpu/engines.h"
#include "kernels/cpu/loop_nest.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/reduce_loops.h"
#include "kernels/cpu/scan_loops.h"
#include "kernels/cpu/stream.h"

namespace minirt::cpu {
namespace {

/// One call of the inner loop, and the longest row of a strip.
constexpr std::int64_t kPieceBytes = 8 << 10;
constexpr std::int64_t kBlockBytes = 128 << 10;
constexpr std::int64_t kEnoughStrips = 8;
constexpr std::int64_t kBlocksPerInterrupt = 64;
/// A row, and the room that a fold needs after it.
constexpr std::int64_t kRowBuffer = kPieceBytes + kCacheLine;

DType accumulator_type(DType type) {
  if (is_floating(type)) return compute_type(type);
  if (is_integer(type)) return dtype_size(type) >= 4 ? type : DType::Int32;
  fail(ErrorKind::Unsupported, "elements of type {} cannot be accumulated", type);
}

class Scan {
 public:
  explicit Scan(const ScanProblem& problem)
      : problem_(problem),
        type_(accumulator_type(problem.type)),
        element_size_(static_cast<std::int64_t>(dtype_size(problem.type))),
        size_(static_cast<std::int64_t>(dtype_size(type_))),
        loop_(find_scan_loop(type_, problem.multiply)),
        fold_(find_arithmetic_fold(problem.multiply ? ReduceOp::Prod : ReduceOp::Sum, type_)),
        writer_(type_, problem.type) {
    if (type_ != problem.type) widen_.emplace(problem.type, type_);
    const double identity = problem.multiply ? 1 : 0;
    convert_elements(DType::Float64, &identity, type_, &identity_, 1);

    const auto [outer, length, inner] = problem.shape;
    bytes_ = 2 * outer * length * inner * element_size_;
    streams_ = exceeds_cache(bytes_);
    width_ = even_part(inner, kPieceBytes / size_);
    strips_per_outer_ = divide_up(inner, width_);
    strips_ = outer * strips_per_outer_;
    // Only rows that are adjacent in memory share a piece.
    piece_rows_ = width_ == inner ? kPieceBytes / (width_ * size_) : 1;
    block_rows_ = std::min(length, kBlockBytes / kPieceBytes * piece_rows_);
    blocks_per_strip_ = divide_up(length, block_rows_);
    chained_ = strips_ < kEnoughStrips && blocks_per_strip_ > 2;
    strips_per_piece_ = std::max<std::int64_t>(1, piece_rows_ / length);
    strips_per_task_ = round_up(divide_up(kBlockBytes, length * width_ * size_), strips_per_piece_);
    tasks_ = chained_ ? strips_ * blocks_per_strip_ : divide_up(strips_, strips_per_task_);
  }

  Kernel into_kernel() const {
    return {.name = chained_ ? "scan-chained-blocks" : "scan-strips",
            .run = *this,
            .workspace_bytes = static_cast<std::size_t>(chained_ ? kRowBuffer : 0),
            .bytes = static_cast<double>(bytes_),
            .tasks = tasks_};
  }

  void operator()(const Operands& operands) const {
    if (!chained_) {
      return parallel_for(tasks_, [&](std::int64_t task) { scan_strips(operands, task); });
    }
    Chain chain;
    parallel_for(std::min<std::int64_t>(tasks_, team_size()),
                 [&](std::int64_t) { scan_chained_blocks(operands, chain); });
  }

 private:
  struct Block {
    /// Of its first element in memory.
    std::int64_t offset;
    std::int64_t batch;
    std::int64_t rows;
    std::int64_t width;
  };

  /// Where a block's values are in the accumulator's type.
  struct Values {
    const std::byte* data;
    std::int64_t pitch;
  };

  struct Scratch {
    /// Two rows, a buffer apart: the carry, and a block's total.
    std::byte* carry;
    std::byte* results;
    std::byte* widened;
  };

  struct Chain {
    alignas(kCacheLine) std::atomic<std::int64_t> unclaimed = 0;
    /// The block whose carry is in the workspace.
    alignas(kCacheLine) std::atomic<std::int64_t> turn = 0;
  };

  Scratch take_scratch() const {
    std::byte* start = thread_scratch(3 * kRowBuffer + (widen_ ? kBlockBytes : 0));
    return {start, start + 2 * kRowBuffer, start + 3 * kRowBuffer};
  }

  /// Blocks are numbered in the direction of the scan.
  Block block_at(std::int64_t strip, std::int64_t number) const {
    const auto [outer, length, inner] = problem_.shape;
    const std::int64_t skipped = number * block_rows_;
    const std::int64_t rows = std::min(block_rows_, length - skipped);
    const std::int64_t row = problem_.reverse ? length - skipped - rows : skipped;
    const std::int64_t column = strip % strips_per_outer_ * width_;
    return {.offset = (strip / strips_per_outer_ * length + row) * inner + column,
            .batch = std::min(strips_per_piece_, strips_ - strip),
            .rows = rows,
            .width = std::min(width_, inner - column)};
  }

  void reset(std::byte* carry) const {
    if (!problem_.multiply) {
      std::memset(carry, 0, width_ * size_);
      return;
    }
    for (std::int64_t at = 0; at < width_; ++at) std::memcpy(carry + at * size_, &identity_, size_);
  }

  void scan_strips(const Operands& operands, std::int64_t task) const {
    const Scratch scratch = take_scratch();
    const std::int64_t end = std::min((task + 1) * strips_per_task_, strips_);
    for (std::int64_t strip = task * strips_per_task_; strip < end; strip += strips_per_piece_) {
      reset(scratch.carry);
      for (std::int64_t number = 0; number < blocks_per_strip_; ++number) {
        const Block block = block_at(strip, number);
        const std::int64_t next_piece = piece_rows_ * problem_.shape.inner;
        const bool goes_back = problem_.reverse && block.rows > piece_rows_;
        scan_block(operands, block, read(operands, block, scratch),
                   goes_back ? -next_piece : next_piece, scratch);
        if ((number + 1) % kBlocksPerInterrupt == 0) check_interrupt();
      }
    }
    if (streams_) finish_streaming();
  }

  void scan_chained_blocks(const Operands& operands, Chain& chain) const {
    const Scratch scratch = take_scratch();
    const auto block_for = [&](std::int64_t task) {
      return block_at(task / blocks_per_strip_, task % blocks_per_strip_);
    };
    for (std::int64_t task = chain.unclaimed++; task < tasks_;) {
      const Block block = block_for(task);
      const Values values = read(operands, block, scratch);
      fold_(values.data, {1, block.rows, block.width, values.pitch}, scratch.carry + kRowBuffer);

      // Spinning would keep the core from the very thread that is awaited, if they share one.
      while (chain.turn.load(std::memory_order_acquire) != task) std::this_thread::yield();
      if (task % blocks_per_strip_ == 0) {
        reset(scratch.carry);
      } else {
        std::memcpy(scratch.carry, operands.workspace, block.width * size_);
      }
      fold_(scratch.carry, {1, 2, block.width, kRowBuffer / size_}, operands.workspace);
      chain.turn.store(task + 1, std::memory_order_release);

      // Only now, when no other thread waits for this one, may it stop.
      check_interrupt();
      task = chain.unclaimed++;
      const std::int64_t ahead = task < tasks_ ? block_for(task).offset - block.offset : 0;
      scan_block(operands, block, values, ahead, scratch);
    }
    if (streams_) finish_streaming();
  }

  Values read(const Operands& operands, const Block& block, const Scratch& scratch) const {
    const std::byte* x = operands.input<std::byte>(0) + block.offset * element_size_;
    const std::int64_t pitch = problem_.shape.inner;
    if (!widen_) return {x, pitch};
    if (block.width == pitch) {
      (*widen_)(x, scratch.widened, block.batch* block.rows* block.width);
    } else {
      for (std::int64_t row = 0; row < block.rows; ++row) {
        (*widen_)(x + row * pitch * element_size_, scratch.widened + row * block.width * size_,
                  block.width);
      }
    }
    return {scratch.widened, block.width};
  }

  /// Meanwhile it fetches the elements that lie `ahead` of the block's.
  void scan_block(const Operands& operands, const Block& block, Values values, std::int64_t ahead,
                  const Scratch& scratch) const {
    const bool is_staged = streams_ || widen_;
    for (std::int64_t done = 0; done < block.rows; done += piece_rows_) {
      const std::int64_t rows = std::min(piece_rows_, block.rows - done);
      const std::int64_t row = problem_.reverse ? block.rows - done - rows : done;
      const std::byte* x = values.data + row * values.pitch * size_;
      std::byte* y = operands.output<std::byte>(0) +
                     (block.offset + row * problem_.shape.inner) * element_size_;
      loop_({x, is_staged ? scratch.results : y, widen_ ? x : x + ahead * size_, block.batch, rows,
             block.width, problem_.exclusive, problem_.reverse},
            scratch.carry);
      if (is_staged) writer_.write(scratch.results, y, block.batch * rows * block.width, streams_);
    }
  }

  ScanProblem problem_;
  DType type_;
  std::int64_t element_size_;
  std::int64_t size_;
  ScanLoop loop_;
  Fold fold_;
  std::optional<Cast> widen_;
  RunWriter writer_;
  /// The bytes of one element.
  std::uint64_t identity_ = 0;
  std::int64_t bytes_;
  bool streams_;

  std::int64_t width_;
  std::int64_t strips_per_outer_;
  std::int64_t strips_;
  std::int64_t piece_rows_;
  std::int64_t block_rows_;
  std::int64_t blocks_per_strip_;
  std::int64_t strips_per_piece_;
  std::int64_t strips_per_task_;
  bool chained_;
  std::int64_t tasks_;
};

}  // namespace

Kernel prepare(const ScanProblem& problem) {
  return Scan(problem).into_kernel();
}

}  // namespace minirt::cpu
