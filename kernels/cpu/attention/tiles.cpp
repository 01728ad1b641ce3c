// Attention without the matrix of scores. Keys pass by in blocks, and the softmax is kept up to
// date as they do. All is computed transposed, with a query in each lane: that way keys and values
// are the left-hand sides of the two products and need no transposing, the scores come out as a
// packed right-hand side, and the softmax never looks across lanes.

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "kernels/cpu/attention/head.h"
#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention/features-inl.h"
#include "kernels/cpu/attention/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::attention::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kMostBlockKeys = 22 * kTileRows;

HWY_INLINE void widen_bools(const std::uint8_t* bools, std::int64_t count, float* target) {
  const hn::Rebind<std::uint8_t, hn::DFromV<Vector>> bytes;
  const hn::Rebind<std::int32_t, hn::DFromV<Vector>> integers;
  for (; count >= kLanes; count -= kLanes, bools += kLanes, target += kLanes) {
    const auto wide = hn::PromoteTo(integers, hn::LoadU(bytes, bools));
    WholeVector::store(hn::ConvertTo(kFloats, wide), target);
  }
  std::copy_n(bools, count, target);
}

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
  /// Whether each of its queries has a plain key.
  bool is_plain;
  /// The keys that can matter to some query.
  IndexRange reach;
  /// The keys that are in the span of each.
  IndexRange shared_span;
  /// Until it is, the arrays after `queries` hold nothing.
  bool is_started;
  float* queries;
  float* results;
  float* weight_sum;
  float* largest_score;
};

class Tiles {
 public:
  explicit Tiles(const Head& head)
      : head_(head),
        problem_(*head.problem),
        kernels_(tile_kernels()),
        block_keys_(round_up(divide_up(std::max<std::int64_t>(head_.keys, 1),
                                       divide_up(head_.keys + 1, kMostBlockKeys)),
                             kTileRows)) {}

  void attend(IndexRange queries) {
    const std::int64_t depth = problem_.depth;
    const std::int64_t value_depth = problem_.value_depth;
    const std::int64_t panel_rows = depth + value_depth + 2;
    const std::int64_t score_rows = std::max(kMostBlockKeys, round_up(value_depth, kLanes));
    const std::int64_t panel_count = divide_up(queries.size(), kPanelWidth);
    const std::int64_t key_stride = spread_stride(depth);
    const std::int64_t value_stride = spread_stride(value_depth);
    // For the largest block, so that a growing cache never asks for more.
    const std::int64_t floats =
        (score_rows + 2 * kMostBlockKeys + panel_count * panel_rows) * kPanelWidth +
        kMostBlockKeys * (key_stride + value_stride);
    scores_ = reinterpret_cast<float*>(thread_scratch(floats * sizeof(float)));
    addends_ = scores_ + score_rows * kPanelWidth;
    float* keys = addends_ + block_keys_ * kPanelWidth;
    float* values = keys + block_keys_ * key_stride;
    float* room = values + block_keys_ * value_stride;

    std::array<Panel, kMostTileQueries / kPanelWidth + 1> storage;
    const std::span<Panel> panels(storage.data(), panel_count);
    IndexRange reach = {0, 0};
    for (Panel& panel : panels) {
      panel = start_panel(queries, room);
      queries.first += panel.count;
      reach = hull(reach, panel.reach);
    }
    is_visible_ = room;
    // Blocks start at the same keys whichever panels are computed together.
    for (std::int64_t key = reach.first / block_keys_ * block_keys_; key < reach.end;
         key += block_keys_) {
      pace_.add(panel_count * panel_rows * block_keys_);
      // Where the heads lie side by side, one head's rows crowd into a few sets of the cache.
      const IndexRange rows = overlap({key, key + block_keys_}, reach);
      const DType type = problem_.cache_type;
      widen_rows(type, head_.k.from(rows.first), rows.size(), depth, keys, key_stride);
      widen_rows(type, head_.v.from(rows.first), rows.size(), value_depth, values, value_stride);
      const KeyBlock block = {rows.first, {keys, key_stride}, {values, value_stride}};
      for (Panel& panel : panels) {
        const IndexRange part = overlap(rows, panel.reach);
        if (part.size() > 0) attend_block(panel, block, part);
      }
    }
    for (const Panel& panel : panels) finish_panel(panel);
  }

 private:
  /// For the first of `queries`. Its arrays are taken from `room`.
  Panel start_panel(IndexRange queries, float*& room) {
    Panel panel = {};
    panel.first = queries.first;
    panel.count = std::min(kPanelWidth, queries.size());
    panel.width = round_up(panel.count, kLanes);
    survey_masks(panel);
    const auto take = [&](std::int64_t rows) {
      return std::exchange(room, room + rows * panel.width);
    };
    panel.queries = take(problem_.depth);
    panel.results = take(problem_.value_depth);
    panel.weight_sum = take(1);
    panel.largest_score = take(1);
    kernels_.copy(head_.q.from(panel.first, 0).transposed(), problem_.depth, panel.count,
                  panel.queries, panel.width);
    scale_rows(panel.queries, problem_.depth * panel.width / kLanes, kLanes,
               hn::Set(kFloats, problem_.scale));
    return panel;
  }

  void survey_masks(Panel& panel) {
    const bool queries_differ = head_.bias.row_stride != 0 || head_.keep.row_stride != 0 ||
                                head_.starts.row_stride != 0 || head_.ends.row_stride != 0;
    panel.is_plain = true;
    panel.reach = {0, 0};
    panel.shared_span = {0, head_.keys};
    for (std::int64_t index = 0; index < (queries_differ ? panel.count : 1); ++index) {
      const Query query(head_, panel.first + index);
      panel.is_plain = panel.is_plain && query.has_plain_key(plain_key_);
      panel.reach = hull(panel.reach, query.reach(negligible_addend(panel.is_plain)));
      panel.shared_span = overlap(panel.shared_span, query.span());
    }
  }

  void attend_block(Panel& panel, const KeyBlock& block, IndexRange keys) {
    const std::int64_t width = panel.width;
    const HiddenScore& hidden = problem_.hidden;
    const float bound = negligible_addend(panel.is_plain);
    if (hidden.value <= bound && keeps_none(panel, keys)) return;
    const bool hides =
        overlap(keys, panel.shared_span).size() < keys.size() || !keeps_all(panel, keys);
    const bool has_addends = hides || !adds_nothing(panel, keys);
    std::int64_t skipped = 0;
    if (has_addends) {
      if (hides) fill_visibility(panel, keys);
      fill_addends(panel, keys, hides);
      const IndexRange needed = needed_rows(panel, keys.size(), bound);
      if (needed.size() == 0) return;
      skipped = needed.first * width;
      keys = {keys.first + needed.first, keys.first + needed.end};
    }
    // To add -inf is to replace by it, or else gives a NaN that is seen to later.
    const bool replaces = hides && !hidden.adds_product && hidden.value != -kInfinity;
    const bool adds_at_once = has_addends && !replaces && !(problem_.softcap > 0);
    TileOutput output = {.data = scores_, .row_stride = width};
    if (adds_at_once) output.addends[0] = {addends_ + skipped, width};
    kernels_.multiply({.rows = keys.size(),
                       .columns = width,
                       .depth = problem_.depth,
                       .a = block.k.from(keys.first - block.first, 0),
                       .b = panel.queries,
                       .b_row_stride = width,
                       .output = output});
    if (problem_.softcap > 0) cap_products(scores_, keys.size() * width / kLanes, problem_.softcap);
    if (has_addends && !adds_at_once) {
      add_addends(keys.size() * width, addends_ + skipped,
                  replaces ? is_visible_ + skipped : nullptr);
    }
    weigh(panel, keys);
    kernels_.multiply(
        {.rows = problem_.value_depth,
         .columns = width,
         .depth = keys.size(),
         .a = block.v.from(keys.first - block.first, 0).transposed(),
         .b = scores_,
         .b_row_stride = width,
         .output = {.data = panel.results, .row_stride = width, .accumulate = panel.is_started}});
    panel.is_started = true;
  }

  void weigh(const Panel& panel, IndexRange keys) const {
    const std::int64_t width = panel.width;
    for (std::int64_t lane = 0; lane < width; lane += kLanes) {
      const Vector before = panel.is_started ? WholeVector::load(panel.largest_score + lane)
                                             : hn::Set(kFloats, -kInfinity);
      const Vector largest = largest_in(scores_ + lane, keys.size(), width, before);
      WholeVector::store(largest, panel.largest_score + lane);
      const Vector offset = offset_for(largest);
      Vector sum = exponentiate(scores_ + lane, keys.size(), width, offset);
      if (panel.is_started) {
        // The results so far, and their sum of weights, were relative to the old maximum.
        const Vector correction = correction_for(before, offset);
        scale_rows(panel.results + lane, problem_.value_depth, width, correction);
        sum = hn::MulAdd(WholeVector::load(panel.weight_sum + lane), correction, sum);
      }
      WholeVector::store(sum, panel.weight_sum + lane);
    }
  }

  /// Most blocks of most masks are uniform, and looking costs far less than applying them.
  template <typename T, typename Test>
  static HWY_INLINE bool all_rows(const Grid<T>& grid, const Panel& panel, IndexRange keys,
                                  Test test) {
    const std::int64_t rows = grid.row_stride != 0 ? panel.count : 1;
    const std::int64_t columns = grid.column_stride != 0 ? keys.size() : 1;
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!test(&grid.at(panel.first + row, keys.first), columns)) return false;
    }
    return true;
  }

  static bool has_no_zero(const std::uint8_t* row, std::int64_t count) {
    return std::memchr(row, 0, count) == nullptr;
  }

  static bool has_only_zeros(const std::uint8_t* row, std::int64_t count) {
    static constexpr std::array<std::uint8_t, kMostBlockKeys> kZeros = {};
    return std::memcmp(row, kZeros.data(), count) == 0;
  }

  static bool adds_zeros(const float* row, std::int64_t count) {
    for (std::int64_t done = 0; done < count; done += kLanes) {
      const Vector part = hn::LoadN(kFloats, row + done, count - done);
      if (!hn::AllTrue(kFloats, hn::Eq(part, hn::Zero(kFloats)))) return false;
    }
    return true;
  }

  bool keeps_all(const Panel& panel, IndexRange keys) const {
    return !head_.keep || all_rows(head_.keep, panel, keys, has_no_zero);
  }

  bool keeps_none(const Panel& panel, IndexRange keys) const {
    return head_.keep && all_rows(head_.keep, panel, keys, has_only_zeros);
  }

  bool adds_nothing(const Panel& panel, IndexRange keys) const {
    return !head_.bias || all_rows(head_.bias, panel, keys, adds_zeros);
  }

  /// Writes a row for each key, which is 0 for the queries that do not see it.
  void fill_visibility(const Panel& panel, IndexRange keys) const {
    const Grid<std::uint8_t>& keep = head_.keep;
    const bool varies = keep.row_stride != 0;
    if (varies) {
      for (std::int64_t row = 0; row < panel.count; ++row) {
        const std::uint8_t* source = &keep.at(panel.first + row, keys.first);
        float* target = scores_ + row * keys.size();
        if (keep.column_stride == 0) {
          std::fill_n(target, keys.size(), *source);
        } else {
          widen_bools(source, keys.size(), target);
        }
      }
      kernels_.copy({scores_, 1, keys.size()}, keys.size(), panel.count, is_visible_, panel.width);
      if (overlap(keys, panel.shared_span).size() == keys.size()) return;
    }
    std::array<float, kPanelWidth> starts = {};
    std::array<float, kPanelWidth> ends = {};
    for (std::int64_t index = 0; index < panel.count; ++index) {
      const IndexRange span = overlap(head_.span(panel.first + index), keys);
      starts[index] = static_cast<float>(span.first - keys.first);
      ends[index] = static_cast<float>(span.end - keys.first);
    }
    float* row = is_visible_;
    for (std::int64_t key = keys.first; key < keys.end; ++key, row += panel.width) {
      const Vector place = hn::Set(kFloats, static_cast<float>(key - keys.first));
      const Vector shared = hn::Set(kFloats, !keep || keep.at(0, key) != 0 ? 1.0F : 0.0F);
      for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
        const auto is_inside = hn::And(hn::Ge(place, WholeVector::load(&starts[lane])),
                                       hn::Lt(place, WholeVector::load(&ends[lane])));
        const Vector kept = varies ? WholeVector::load(row + lane) : shared;
        WholeVector::store(hn::IfThenElseZero(is_inside, kept), row + lane);
      }
    }
  }

  /// Writes a row for each key, with -inf in the unused lanes.
  void fill_addends(const Panel& panel, IndexRange keys, bool hides) const {
    const Grid<float>& bias = head_.bias;
    const bool varies = bias.row_stride != 0;
    if (varies) {
      kernels_.copy({&bias.at(panel.first, keys.first), bias.column_stride, bias.row_stride},
                    keys.size(), panel.count, addends_, panel.width);
      if (!hides && panel.count == panel.width) return;
    }
    const Vector hidden = hn::Set(kFloats, problem_.hidden.value);
    const bool adds_bias = problem_.hidden.adds_bias;
    for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
      const auto is_used = hn::FirstN(kFloats, std::min(kLanes, panel.count - lane));
      std::int64_t place = lane;
      for (std::int64_t key = keys.first; key < keys.end; ++key, place += panel.width) {
        Vector addend = varies ? WholeVector::load(addends_ + place)
                               : hn::Set(kFloats, bias ? bias.at(0, key) : 0);
        if (hides) {
          const auto is_hidden = hn::Eq(WholeVector::load(is_visible_ + place), hn::Zero(kFloats));
          addend = hn::IfThenElse(is_hidden, adds_bias ? hn::Add(hidden, addend) : hidden, addend);
        }
        WholeVector::store(hn::IfThenElse(is_used, addend, hn::Set(kFloats, -kInfinity)),
                           addends_ + place);
      }
    }
  }

  /// The rows of addends without those at either end that are nowhere above the bound.
  IndexRange needed_rows(const Panel& panel, std::int64_t rows, float bound) const {
    IndexRange needed = {0, rows};
    while (needed.size() > 0 && is_negligible(panel, needed.end - 1, bound)) --needed.end;
    while (needed.size() > 0 && is_negligible(panel, needed.first, bound)) ++needed.first;
    return needed;
  }

  HWY_INLINE bool is_negligible(const Panel& panel, std::int64_t row, float bound) const {
    for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
      const Vector addend = WholeVector::load(addends_ + row * panel.width + lane);
      if (!hn::AllTrue(kFloats, hn::Le(addend, hn::Set(kFloats, bound)))) return false;
    }
    return true;
  }

  /// With `is_visible`, the products of hidden keys are dropped first.
  void add_addends(std::int64_t count, const float* addends, const float* is_visible) const {
    for (std::int64_t place = 0; place < count; place += kLanes) {
      Vector product = WholeVector::load(scores_ + place);
      if (is_visible != nullptr) {
        const auto is_hidden = hn::Eq(WholeVector::load(is_visible + place), hn::Zero(kFloats));
        product = hn::IfThenZeroElse(is_hidden, product);
      }
      WholeVector::store(hn::Add(product, WholeVector::load(addends + place)), scores_ + place);
    }
  }

  /// A block of one key, whose value is 0.
  void add_sinks(const Panel& panel) const {
    std::fill_n(scores_, panel.width, -kInfinity);
    for (std::int64_t index = 0; index < panel.count; ++index) {
      scores_[index] = head_.sinks.at(panel.first + index, 0);
    }
    weigh(panel, {0, 1});
  }

  void finish_panel(const Panel& panel) {
    if (panel.is_started && head_.sinks) add_sinks(panel);
    std::array<float, kPanelWidth> flaws;
    flaws.fill(1);
    if (panel.is_started && write_results(panel, flaws.data())) return;
    for (std::int64_t index = 0; index < panel.count; ++index) {
      if (flaws[index] != 0) attend_carefully(head_, panel.first + index, pace_);
    }
  }

  /// Sets `flaws` to 0 for each query whose result can be trusted. True if all can.
  bool write_results(const Panel& panel, float* flaws) const {
    const std::int64_t value_depth = problem_.value_depth;
    // The keys that were left out may matter after all if no score is plain.
    const Vector least = hn::Set(kFloats, panel.is_plain ? kPlainScore : -kInfinity);
    bool is_flawless = true;
    for (std::int64_t lane = 0; lane < panel.width; lane += kLanes) {
      const Vector sum = WholeVector::load(panel.weight_sum + lane);
      const Vector flaw = hn::IfThenElse(
          hn::Gt(WholeVector::load(panel.largest_score + lane), least),
          divide_results(panel.results + lane, value_depth, panel.width, sum), hn::NaN(kFloats));
      WholeVector::store(flaw, flaws + lane);
      is_flawless = is_flawless && hn::AllFalse(kFloats, hn::IsNaN(flaw));
    }
    // A copy fills whole vectors, so other lengths need a detour.
    const bool is_direct = value_depth % kLanes == 0;
    const std::int64_t y_stride = problem_.y_strides[2];
    const std::int64_t stride = is_direct ? y_stride : round_up(value_depth, kLanes);
    float* y = head_.y + panel.first * y_stride;
    kernels_.copy({panel.results, 1, panel.width}, panel.count, value_depth,
                  is_direct ? y : scores_, stride);
    for (std::int64_t index = 0; !is_direct && index < panel.count; ++index) {
      std::copy_n(scores_ + index * stride, value_depth, y + index * y_stride);
    }
    return is_flawless;
  }

  const Head& head_;
  const AttentionProblem& problem_;
  const TileKernels& kernels_;
  std::int64_t block_keys_;
  /// Where the search for a query's plain key starts.
  std::int64_t plain_key_ = 0;
  Pace pace_;
  // For one panel and one block, with a row for each key.
  float* scores_ = nullptr;
  float* addends_ = nullptr;
  float* is_visible_ = nullptr;
};

void attend_tiles(const Head& head, IndexRange queries) {
  Tiles(head).attend(queries);
}

}  // namespace
}  // namespace minirt::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu::attention {

HWY_EXPORT(attend_tiles);

void attend_by_tiles(const Head& head, IndexRange queries) {
  HWY_DYNAMIC_DISPATCH(attend_tiles)(head, queries);
}

}  // namespace minirt::cpu::attention
#endif
