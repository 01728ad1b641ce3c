// Attention without the matrix of scores. Keys pass by in blocks, and the softmax is kept up to
// date as they do. All is computed transposed, with a query in each lane: that way keys and values
// are the left-hand sides of the two products and need no transposing, the scores come out as a
// packed right-hand side, and the softmax never looks across lanes.

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <utility>

#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/common/window.h"
#include "kernels/cpu/prepare.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/common/vector_math-inl.h"
#include "kernels/cpu/product/gemm_store-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using tile::kFloats;
using tile::kLanes;
using tile::kPanelWidth;
using tile::Vector;
using tile::WholeVector;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Exporters mask with the lowest float. A key below the first bound has a weight of exactly zero
/// for any query that sees one above the second.
constexpr float kHiddenMask = -1e30F;
constexpr float kVisibleMask = -1e20F;
constexpr std::int64_t kMostBlockKeys = 132;
/// A task copies all keys and values of its head, so it should serve many queries with them.
constexpr std::int64_t kMostTaskQueries = 192;
constexpr std::int64_t kLeastTaskQueries = 64;
constexpr std::int64_t kTasksPerThread = 6;

/// What to subtract from scores before exp: their maximum, unless all are hidden.
HWY_INLINE Vector offset_for(Vector largest) {
  return hn::IfThenZeroElse(hn::Eq(largest, hn::Set(kFloats, -kInfinity)), largest);
}

/// The maximum of each lane over some rows, and of `start`.
HWY_INLINE Vector largest_in(const float* values, std::int64_t rows, std::int64_t stride,
                             Vector start) {
  Vector other = start;
  for (; rows >= 2; rows -= 2, values += 2 * stride) {
    start = hn::Max(start, WholeVector::load(values));
    other = hn::Max(other, WholeVector::load(values + stride));
  }
  if (rows != 0) start = hn::Max(start, WholeVector::load(values));
  return hn::Max(start, other);
}

/// Turns scores into weights, and returns the sum of each lane.
HWY_INLINE Vector exponentiate(float* scores, std::int64_t rows, std::int64_t stride,
                               Vector offset) {
  Vector sum = hn::Zero(kFloats);
  for (; rows > 0; --rows, scores += stride) {
    const Vector weight = math::exp_flushed(kFloats, hn::Sub(WholeVector::load(scores), offset));
    WholeVector::store(weight, scores);
    sum = hn::Add(sum, weight);
  }
  return sum;
}

HWY_INLINE void scale_rows(float* values, std::int64_t rows, std::int64_t stride, Vector factor) {
  for (; rows > 0; --rows, values += stride) {
    WholeVector::store(hn::Mul(WholeVector::load(values), factor), values);
  }
}

/// The matrices of one head, with a row for each position.
struct Head {
  MatrixView q;
  MatrixView k;
  MatrixView v;
  MatrixView mask;
  float* y;
};

/// Some of a head's keys and values, from the position `first` on.
struct KeyBlock {
  std::int64_t first;
  MatrixView k;
  MatrixView v;
};

/// The state of as many queries as a register tile is wide. Arrays have `width` columns.
struct Panel {
  std::int64_t first;
  std::int64_t count;
  std::int64_t width;
  float* queries;
  float* results;
  float* largest_score;
  float* weight_sum;
  float* largest_mask;
};

class Attention {
 public:
  explicit Attention(const AttentionProblem& problem)
      : problem_(problem),
        kernels_(&tile_kernels()),
        has_mask_(!problem.mask_strides.empty()),
        goes_by_rows_(problem.queries * 4 <= kLanes && problem.value_depth % kLanes == 0),
        zeroes_masked_rows_(problem.zero_masked_rows || problem.keys == 0),
        block_keys_(round_up(divide_up(problem.keys, divide_up(problem.keys + 1, kMostBlockKeys)),
                             kTileRows)),
        most_parts_(divide_up(problem.queries, kLeastTaskQueries)) {
    const double work = static_cast<double>(problem.keys + 16) *
                        static_cast<double>(problem.depth + problem.value_depth + 16) *
                        static_cast<double>(divide_up(problem.queries / most_parts_, kLanes));
    heads_per_task_ = 1 + static_cast<std::int64_t>((1 << 15) / work);
  }

  std::int64_t tasks() const { return head_groups() * most_parts_; }
  bool goes_by_rows() const { return goes_by_rows_; }
  std::int64_t row_room() const { return goes_by_rows_ ? round_up(problem_.keys, 16) : 0; }

  void operator()(const Operands& operands) const {
    const std::int64_t parts =
        std::clamp(divide_up(kTasksPerThread * team_size(), head_groups()),
                   divide_up(problem_.queries, kMostTaskQueries), most_parts_);
    parallel_for(head_groups() * parts, [&](std::int64_t task) {
      // With a causal mask the last queries take longest, so they go first.
      const std::int64_t part = parts - 1 - task % parts;
      const std::int64_t panels = divide_up(problem_.queries, kPanelWidth);
      const IndexRange queries = {
          panels * part / parts * kPanelWidth,
          std::min(problem_.queries, panels * (part + 1) / parts * kPanelWidth)};
      const std::int64_t first = task / parts * heads_per_task_;
      const std::int64_t end = std::min(head_count(), first + heads_per_task_);
      for (std::int64_t index = first; index < end; ++index) {
        const Head head = find_head(operands, index);
        if (!goes_by_rows_) attend_panels(head, queries);
        for (std::int64_t query = 0; goes_by_rows_ && query < problem_.queries; ++query) {
          attend_row(head, query, static_cast<float*>(operands.workspace) + task * row_room());
        }
      }
    });
  }

 private:
  std::int64_t head_count() const { return problem_.batch * problem_.heads; }
  std::int64_t head_groups() const { return divide_up(head_count(), heads_per_task_); }

  Head find_head(const Operands& operands, std::int64_t index) const {
    const std::int64_t batch = index / problem_.heads;
    const std::int64_t head = index % problem_.heads;
    const std::int64_t key_head = head / (problem_.heads / problem_.key_heads);
    const auto matrix = [&](std::size_t input, const Extents& strides, std::int64_t its_head) {
      return MatrixView{operands.input<float>(input) + batch * strides[0] + its_head * strides[1],
                        strides[2], input == 3 ? strides[3] : 1};
    };
    return {
        matrix(0, problem_.q_strides, head), matrix(1, problem_.k_strides, key_head),
        matrix(2, problem_.v_strides, key_head),
        has_mask_ ? matrix(3, problem_.mask_strides, head) : MatrixView{},
        operands.output<float>(0) + batch * problem_.y_strides[0] + head * problem_.y_strides[1]};
  }

  /// How many keys the causal rule lets a query see.
  std::int64_t keys_seen(std::int64_t query) const {
    if (!problem_.causal_offset) return problem_.keys;
    return std::clamp<std::int64_t>(query + *problem_.causal_offset + 1, 0, problem_.keys);
  }

  /// A sum of weights is 0 or NaN just where Softmax would give NaN.
  bool gives_zeros(float weight_sum) const { return zeroes_masked_rows_ && !(weight_sum > 0); }

  /// For a query or two, as in decoding, which would leave most lanes idle. Here keys are lanes.
  void attend_row(const Head& head, std::int64_t query, float* scores) const {
    const std::int64_t keys = keys_seen(query);
    const std::int64_t vectors = divide_up(keys, kLanes);
    kernels_->multiply_by_dots(head.q.from(query, 0), head.k.transposed(), 1, keys, problem_.depth,
                               {.data = scores, .alpha = problem_.scale});
    for (std::int64_t key = 0; has_mask_ && key < keys; ++key) {
      scores[key] += *head.mask.from(query, key).data;
    }
    std::fill(scores + keys, scores + vectors * kLanes, -kInfinity);
    const Vector largest = largest_in(scores, vectors, kLanes, hn::Set(kFloats, -kInfinity));
    const Vector offset = offset_for(hn::MaxOfLanes(kFloats, largest));
    const float sum = hn::ReduceSum(kFloats, exponentiate(scores, vectors, kLanes, offset));
    float* y = head.y + query * problem_.y_strides[2];
    if (gives_zeros(sum)) {
      std::fill_n(y, problem_.value_depth, 0.0F);
      return;
    }
    constexpr std::int64_t kSlice = 32;  // Few enough rows of v to read them nearly in order.
    for (std::int64_t key = 0; key == 0 || key < keys; key += kSlice) {
      kernels_->multiply({.rows = 1,
                          .columns = problem_.value_depth,
                          .depth = std::min(kSlice, keys - key),
                          .a = {scores + key, 0, 1},
                          .b = head.v.from(key, 0).data,
                          .b_row_stride = head.v.row_stride,
                          .output = {.data = y, .alpha = 1 / sum, .accumulate = key != 0}});
    }
  }

  void attend_panels(const Head& head, IndexRange queries) const {
    const std::int64_t depth = problem_.depth;
    const std::int64_t value_depth = problem_.value_depth;
    const std::int64_t panel_rows = depth + value_depth + 3;
    const std::int64_t score_rows = std::max(block_keys_, round_up(value_depth, kLanes));
    const std::int64_t panel_count = divide_up(queries.size(), kPanelWidth);
    const std::int64_t key_stride = spread_stride(depth);
    const std::int64_t value_stride = spread_stride(value_depth);
    const std::int64_t floats =
        (score_rows + block_keys_ + panel_count * panel_rows) * kPanelWidth +
        block_keys_ * (key_stride + value_stride);
    auto* scores = reinterpret_cast<float*>(thread_scratch(floats * sizeof(float)));
    float* mask = scores + score_rows * kPanelWidth;
    float* keys = mask + block_keys_ * kPanelWidth;
    float* values = keys + block_keys_ * key_stride;
    float* room = values + block_keys_ * value_stride;

    std::array<Panel, kMostTaskQueries / kPanelWidth + 1> storage;
    const std::span<Panel> panels(storage.data(), panel_count);
    std::int64_t next_query = queries.first;
    for (Panel& panel : panels) {
      panel.first = next_query;
      panel.count = std::min(kPanelWidth, queries.end - next_query);
      panel.width = round_up(panel.count, kLanes);
      next_query += panel.count;
      const auto take = [&](std::int64_t rows) {
        return std::exchange(room, room + rows * panel.width);
      };
      panel.queries = take(depth);
      panel.results = take(value_depth);
      panel.weight_sum = take(1);
      panel.largest_score = take(1);
      panel.largest_mask = take(1);
      kernels_->copy(head.q.from(panel.first, 0).transposed(), depth, panel.count, panel.queries,
                     panel.width);
      scale_rows(panel.queries, depth * panel.width / kLanes, kLanes,
                 hn::Set(kFloats, problem_.scale));
      std::fill(panel.results, panel.largest_score, 0.0F);
      std::fill(panel.largest_score, room, -kInfinity);
    }
    Pace pace;
    const std::int64_t key_count = keys_seen(queries.end - 1);
    for (std::int64_t key = 0; key < key_count; key += block_keys_) {
      pace.add(panel_count * panel_rows * block_keys_);
      // Where the heads lie side by side, one head's rows crowd into a few sets of the cache.
      const std::int64_t rows = std::min(block_keys_, key_count - key);
      kernels_->copy(head.k.from(key, 0), rows, depth, keys, key_stride);
      kernels_->copy(head.v.from(key, 0), rows, value_depth, values, value_stride);
      const KeyBlock block = {key, {keys, key_stride}, {values, value_stride}};
      for (const Panel& panel : panels) {
        const std::int64_t end =
            std::min(key + block_keys_, keys_seen(panel.first + panel.count - 1));
        if (key < end) attend_block(head, panel, block, {key, end}, scores, mask);
      }
    }
    for (const Panel& panel : panels) write_results(head, panel, scores);
  }

  void attend_block(const Head& head, const Panel& panel, const KeyBlock& block, IndexRange keys,
                    float* scores, float* mask) const {
    const std::int64_t width = panel.width;
    TileOutput output = {.data = scores, .row_stride = width};
    if (keys.end <= keys_seen(panel.first) && adds_nothing(head.mask, panel, keys)) {
      std::fill_n(panel.largest_mask, width, 0.0F);
    } else {
      fill_mask(head, panel, keys, mask);
      const IndexRange needed = needed_keys(panel, mask, keys.size());
      if (needed.size() == 0) return;
      output.addends[0] = {mask + needed.first * width, width};
      keys = {keys.first + needed.first, keys.first + needed.end};
    }
    kernels_->multiply({.rows = keys.size(),
                        .columns = width,
                        .depth = problem_.depth,
                        .a = block.k.from(keys.first - block.first, 0),
                        .b = panel.queries,
                        .b_row_stride = width,
                        .output = output});
    for (std::int64_t lane = 0; lane < width; lane += kLanes) {
      const Vector before = WholeVector::load(panel.largest_score + lane);
      const Vector largest = largest_in(scores + lane, keys.size(), width, before);
      WholeVector::store(largest, panel.largest_score + lane);
      const Vector offset = offset_for(largest);
      // The results so far, and the sum of weights after them, were relative to the old maximum.
      const Vector correction = math::exp_flushed(kFloats, hn::Sub(before, offset));
      if (keys.first != 0) {
        scale_rows(panel.results + lane, problem_.value_depth + 1, width, correction);
      }
      const Vector sum = exponentiate(scores + lane, keys.size(), width, offset);
      float* total = panel.weight_sum + lane;
      WholeVector::store(hn::Add(WholeVector::load(total), sum), total);
    }
    kernels_->multiply(
        {.rows = problem_.value_depth,
         .columns = width,
         .depth = keys.size(),
         .a = block.v.from(keys.first - block.first, 0).transposed(),
         .b = scores,
         .b_row_stride = width,
         .output = {.data = panel.results, .row_stride = width, .accumulate = true}});
  }

  /// Most blocks of most masks are all zeros, and looking costs far less than applying them.
  bool adds_nothing(const MatrixView& mask, const Panel& panel, IndexRange keys) const {
    if (!has_mask_) return true;
    const std::int64_t rows = mask.row_stride != 0 ? panel.count : 1;
    const std::int64_t columns = mask.column_stride != 0 ? keys.size() : 1;
    const Vector zero = hn::Zero(kFloats);
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* values = mask.from(panel.first + row, keys.first).data;
      for (std::int64_t done = 0; done < columns; done += kLanes) {
        const Vector part = hn::LoadN(kFloats, values + done, columns - done);
        if (!hn::AllTrue(kFloats, hn::Eq(part, zero))) return false;
      }
    }
    return true;
  }

  /// Writes a row for each key: the mask and the causal rule in one, and -inf in unused lanes.
  void fill_mask(const Head& head, const Panel& panel, IndexRange keys, float* mask) const {
    const bool varies = has_mask_ && head.mask.row_stride != 0;
    if (varies) {
      kernels_->copy(head.mask.from(panel.first, keys.first).transposed(), keys.size(), panel.count,
                     mask, panel.width);
      if (!problem_.causal_offset && panel.count == panel.width) return;
    }
    const Vector count = hn::Set(kFloats, static_cast<float>(panel.count));
    for (std::int64_t key = keys.first; key < keys.end; ++key, mask += panel.width) {
      const Vector shared = hn::Set(kFloats, has_mask_ ? *head.mask.from(0, key).data : 0);
      const std::int64_t too_early =
          problem_.causal_offset ? key - *problem_.causal_offset - panel.first : 0;
      for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
        const Vector index =
            hn::Add(hn::Iota(kFloats, 0), hn::Set(kFloats, static_cast<float>(lane)));
        const auto sees = hn::And(hn::Ge(index, hn::Set(kFloats, static_cast<float>(too_early))),
                                  hn::Lt(index, count));
        const Vector value = varies ? WholeVector::load(mask + lane) : shared;
        WholeVector::store(hn::IfThenElse(sees, value, hn::Set(kFloats, -kInfinity)), mask + lane);
      }
    }
  }

  /// The rows of the mask without those at either end that no query can give any weight.
  static IndexRange needed_keys(const Panel& panel, const float* mask, std::int64_t rows) {
    for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
      float* largest = panel.largest_mask + lane;
      WholeVector::store(largest_in(mask + lane, rows, panel.width, WholeVector::load(largest)),
                         largest);
    }
    const bool all_see_a_key = std::all_of(panel.largest_mask, panel.largest_mask + panel.count,
                                           [](float value) { return value > kVisibleMask; });
    const Vector bound = hn::Set(kFloats, all_see_a_key ? kHiddenMask : -kInfinity);
    IndexRange needed = {0, rows};
    while (needed.size() > 0 &&
           is_hidden(mask + (needed.end - 1) * panel.width, panel.width, bound)) {
      --needed.end;
    }
    while (needed.size() > 0 && is_hidden(mask + needed.first * panel.width, panel.width, bound)) {
      ++needed.first;
    }
    return needed;
  }

  static HWY_INLINE bool is_hidden(const float* row, std::int64_t width, Vector bound) {
    for (std::int64_t lane = 0; lane < width; lane += kLanes) {
      if (!hn::AllTrue(kFloats, hn::Le(WholeVector::load(row + lane), bound))) return false;
    }
    return true;
  }

  void write_results(const Head& head, const Panel& panel, float* room) const {
    const std::int64_t value_depth = problem_.value_depth;
    for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
      const Vector sum = WholeVector::load(panel.weight_sum + lane);
      scale_rows(panel.results + lane, value_depth, panel.width,
                 hn::Div(hn::Set(kFloats, 1.0F), sum));
    }
    // A copy fills whole vectors, so other lengths need a detour.
    const bool is_direct = value_depth % kLanes == 0;
    const std::int64_t y_stride = problem_.y_strides[2];
    const std::int64_t stride = is_direct ? y_stride : round_up(value_depth, kLanes);
    float* y = head.y + panel.first * y_stride;
    kernels_->copy({panel.results, 1, panel.width}, panel.count, value_depth, is_direct ? y : room,
                   stride);
    for (std::int64_t query = 0; query < panel.count; ++query, y += y_stride) {
      if (!is_direct) std::copy_n(room + query * stride, value_depth, y);
      if (gives_zeros(panel.weight_sum[query])) std::fill_n(y, value_depth, 0.0F);
    }
  }

  AttentionProblem problem_;
  const TileKernels* kernels_;
  bool has_mask_;
  bool goes_by_rows_;
  bool zeroes_masked_rows_;
  std::int64_t block_keys_;
  /// How many tasks may share the queries of a head.
  std::int64_t most_parts_;
  std::int64_t heads_per_task_;
};

Kernel prepare_attention(const AttentionProblem& problem) {
  Attention attention(problem);
  const std::int64_t features = problem.batch * (problem.depth + problem.value_depth);
  const std::int64_t positions = problem.heads * problem.queries + problem.key_heads * problem.keys;
  Kernel kernel = {.name = attention.goes_by_rows() ? "attention-rows" : "attention-tiles",
                   .run = {},
                   .workspace_bytes = attention.tasks() * attention.row_room() * sizeof(float),
                   .flops = 2 * static_cast<double>(features * problem.heads) *
                            static_cast<double>(problem.queries) *
                            static_cast<double>(problem.keys),
                   .bytes = 4 * static_cast<double>(features * positions),
                   .tasks = attention.tasks()};
  kernel.run = std::move(attention);
  return kernel;
}

}  // namespace
}  // namespace minirt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu {

HWY_EXPORT(prepare_attention);

Kernel prepare(const AttentionProblem& problem) {
  return HWY_DYNAMIC_DISPATCH(prepare_attention)(problem);
}

}  // namespace minirt::cpu
#endif
