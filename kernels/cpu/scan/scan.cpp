// The scan engine. A strip is some columns of one outer index, along the whole scanned axis.
// Threads take whole strips if there are enough. Otherwise they claim blocks of one: each scans its
// block into the cache, passes a carry on, and adds the carry that it got as it writes the block
// out, which it does while it scans its next. Memory is read once either way.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "core/dtype.h"
#include "core/limits.h"
#include "kernels/cpu/common/cast.h"
#include "kernels/cpu/common/loop_nest.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/stream.h"
#include "kernels/cpu/prepare.h"
#include "kernels/cpu/scan/scan_loops.h"

namespace minirt::cpu {
namespace {

/// One call of the inner loop, and the longest row of a strip.
constexpr std::int64_t kPieceBytes = 4 << 10;
constexpr std::int64_t kPiecesPerBlock = 32;
constexpr std::int64_t kBlockBytes = kPiecesPerBlock * kPieceBytes;
constexpr std::int64_t kEnoughStrips = 8;
constexpr std::int64_t kPiecesPerInterrupt = 1024;

DType accumulator_type(DType type) {
  if (is_floating(type)) return compute_type(type);
  if (is_integer(type)) return dtype_size(type) >= 4 ? type : DType::Int32;
  fail(ErrorKind::Unsupported, "elements of type {} cannot be accumulated", type);
}

/// Repeats the first `period` bytes until they fill `bytes`.
void repeat_bytes(std::byte* start, std::int64_t period, std::int64_t bytes) {
  for (; period < bytes; period *= 2) {
    std::memcpy(start + period, start, std::min(period, bytes - period));
  }
}

class Scan {
 public:
  explicit Scan(const ScanProblem& problem)
      : problem_(problem),
        type_(accumulator_type(problem.type)),
        element_size_(static_cast<std::int64_t>(dtype_size(problem.type))),
        size_(static_cast<std::int64_t>(dtype_size(type_))),
        loops_(find_scan_loops(type_, problem.multiply)),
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
    pieces_per_strip_ = divide_up(length, piece_rows_);
    blocks_per_strip_ = divide_up(pieces_per_strip_, kPiecesPerBlock);
    // In the cache, rows of whole vectors are scanned faster than a chain can stage them.
    const bool is_quick = !streams_ && width_ * size_ >= kCacheLine;
    chained_ = strips_ < kEnoughStrips && blocks_per_strip_ > 2 && !is_quick;
    strips_per_piece_ = std::max<std::int64_t>(1, piece_rows_ / length);
    strips_per_task_ =
        round_up(divide_up(streams_ ? 4 * kBlockBytes : kBlockBytes, length * width_ * size_),
                 strips_per_piece_);
    tasks_ = chained_ ? strips_ * blocks_per_strip_ : divide_up(strips_, strips_per_task_);
  }

  Kernel into_kernel() const {
    return {.name = chained_ ? "scan-chained-blocks" : "scan-strips",
            .run = *this,
            .workspace_bytes = static_cast<std::size_t>(chained_ ? kPieceBytes : 0),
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
  struct Strip {
    /// Of its first element in memory.
    std::int64_t offset;
    std::int64_t width;
    /// More than 1 if it is so short that the next ones share its piece.
    std::int64_t batch;
  };

  /// Contiguous elements of a strip.
  struct Piece {
    std::int64_t offset;
    std::int64_t rows;
    std::int64_t count;
  };

  /// The pieces of a strip from `first` on.
  struct Block {
    Strip strip = {};
    std::int64_t first = 0;
    std::int64_t pieces = 0;
  };

  struct Chain {
    alignas(kCacheLine) std::atomic<std::int64_t> unclaimed = 0;
    /// The block whose carry is in the workspace.
    alignas(kCacheLine) std::atomic<std::int64_t> turn = 0;
  };

  struct Scratch {
    // A piece each.
    std::byte* carry;
    std::byte* received;
    std::byte* widened;
    /// Results go to one of these while the other is written out. A block each, if chained.
    std::byte* filling;
    std::byte* draining;
  };

  Scratch take_scratch() const {
    // The offset keeps loads from seeming to depend on stores at the same place in a page.
    constexpr std::int64_t kPadded = kPieceBytes + 5 * kCacheLine;
    const std::int64_t buffer = kPadded + (chained_ ? kBlockBytes - kPieceBytes : 0);
    std::byte* start = thread_scratch(3 * kPadded + 2 * buffer);
    std::byte* buffers = start + 3 * kPadded;
    return {start, start + kPadded, start + 2 * kPadded, buffers, buffers + buffer};
  }

  Strip strip_at(std::int64_t number) const {
    const auto [outer, length, inner] = problem_.shape;
    const std::int64_t column = number % strips_per_outer_ * width_;
    return {.offset = number / strips_per_outer_ * length * inner + column,
            .width = std::min(width_, inner - column),
            .batch = std::min(strips_per_piece_, strips_ - number)};
  }

  /// Pieces are numbered in the direction of the scan.
  Piece piece_at(const Strip& strip, std::int64_t number) const {
    const auto [outer, length, inner] = problem_.shape;
    const std::int64_t skipped = number * piece_rows_;
    const std::int64_t rows = std::min(piece_rows_, length - skipped);
    const std::int64_t row = problem_.reverse ? length - skipped - rows : skipped;
    return {strip.offset + row * inner, rows, strip.batch * rows * strip.width};
  }

  Block block_at(std::int64_t task) const {
    const std::int64_t first = task % blocks_per_strip_ * kPiecesPerBlock;
    return {strip_at(task / blocks_per_strip_), first,
            std::min(kPiecesPerBlock, pieces_per_strip_ - first)};
  }

  void fill_with_identity(std::byte* start, std::int64_t count) const {
    std::memcpy(start, &identity_, sizeof(identity_));
    repeat_bytes(start, size_, count * size_);
  }

  void scan_strips(const Operands& operands, std::int64_t task) const {
    Scratch scratch = take_scratch();
    const bool is_staged = streams_ || widen_;
    if (is_staged) fill_with_identity(scratch.received, kPieceBytes / size_);
    Backlog backlog;
    const std::int64_t end = std::min((task + 1) * strips_per_task_, strips_);
    for (std::int64_t first = task * strips_per_task_; first < end; first += strips_per_piece_) {
      const Strip strip = strip_at(first);
      fill_with_identity(scratch.carry, strip.width);
      for (std::int64_t number = 0; number < pieces_per_strip_; ++number) {
        const Piece piece = piece_at(strip, number);
        const Piece next = number + 1 < pieces_per_strip_
                               ? piece_at(strip, number + 1)
                               : piece_at(strip_at(first + strip.batch), 0);
        std::byte* results = is_staged ? scratch.filling : output_of(operands, piece);
        scan_piece(operands, strip, piece, next, results, backlog, scratch);
        if (is_staged) backlog = deliver(operands, piece, results, scratch);
        std::swap(scratch.filling, scratch.draining);
        if ((number + 1) % kPiecesPerInterrupt == 0) check_interrupt();
      }
    }
    if (is_staged) loops_.write(backlog);
    if (streams_) finish_streaming();
  }

  void scan_chained_blocks(const Operands& operands, Chain& chain) const {
    Scratch scratch = take_scratch();
    Block done;
    const auto deliver_done = [&](std::int64_t index) {
      if (index >= done.pieces) return Backlog{};
      return deliver(operands, piece_at(done.strip, done.first + index),
                     scratch.draining + index * kPieceBytes, scratch);
    };
    const auto write_done_from = [&](std::int64_t index) {
      for (; index < done.pieces; ++index) loops_.write(deliver_done(index));
    };
    for (std::int64_t task = chain.unclaimed++; task < tasks_; task = chain.unclaimed++) {
      const Block block = block_at(task);
      const Block likely_next = block_at(task + team_size());
      fill_with_identity(scratch.carry, block.strip.width);
      for (std::int64_t index = 0; index < block.pieces; ++index) {
        const Piece next = index + 1 < block.pieces
                               ? piece_at(block.strip, block.first + index + 1)
                               : piece_at(likely_next.strip, likely_next.first);
        scan_piece(operands, block.strip, piece_at(block.strip, block.first + index), next,
                   scratch.filling + index * kPieceBytes, deliver_done(index), scratch);
      }
      write_done_from(block.pieces);
      pass_carry(block, task, chain, operands.workspace, scratch);
      done = block;
      std::swap(scratch.filling, scratch.draining);
      check_interrupt();  // Only here does no other thread wait for this one.
    }
    write_done_from(0);
    if (streams_) finish_streaming();
  }

  /// Takes the carry into a block, repeated for each row of a piece, and leaves the one out of it.
  void pass_carry(const Block& block, std::int64_t task, Chain& chain, void* shared_carry,
                  const Scratch& scratch) const {
    const std::int64_t width = block.strip.width;
    // Spinning would keep the core from the very thread that is awaited, if they share one.
    while (chain.turn.load(std::memory_order_acquire) != task) std::this_thread::yield();
    if (block.first == 0) {
      fill_with_identity(scratch.received, width);
    } else {
      std::memcpy(scratch.received, shared_carry, width * size_);
    }
    loops_.write({scratch.carry, scratch.received, shared_carry, width});
    chain.turn.store(task + 1, std::memory_order_release);
    repeat_bytes(scratch.received, width * size_, piece_rows_ * width * size_);
  }

  std::byte* output_of(const Operands& operands, const Piece& piece) const {
    return operands.output<std::byte>(0) + piece.offset * element_size_;
  }

  /// Returns what remains to be done for a piece's results, with the carry, to reach the output.
  Backlog deliver(const Operands& operands, const Piece& piece, std::byte* results,
                  const Scratch& scratch) const {
    std::byte* y = output_of(operands, piece);
    if (!widen_) return {results, scratch.received, y, piece.count, streams_};
    loops_.write({results, scratch.received, results, piece.count});
    writer_.write(results, y, piece.count, streams_);
    return {};
  }

  void scan_piece(const Operands& operands, const Strip& strip, const Piece& piece,
                  const Piece& next, std::byte* results, const Backlog& backlog,
                  const Scratch& scratch) const {
    const auto* input = operands.input<std::byte>(0);
    const std::byte* x = input + piece.offset * element_size_;
    if (widen_) {
      (*widen_)(x, scratch.widened, piece.count);
      x = scratch.widened;
    }
    loops_.scan({x, results, input + next.offset * element_size_, strip.batch, piece.rows,
                 strip.width, problem_.exclusive, problem_.reverse},
                scratch.carry, backlog);
  }

  ScanProblem problem_;
  DType type_;
  std::int64_t element_size_;
  std::int64_t size_;
  ScanLoops loops_;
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
  std::int64_t pieces_per_strip_;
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
