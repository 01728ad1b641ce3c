#include "kernels/cpu/attention/rows.h"

#include <algorithm>
#include <atomic>

#include "core/dtype.h"
#include "kernels/cpu/common/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention/row_products-inl.h"
#include "kernels/cpu/attention/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace minirt::cpu::attention::HWY_NAMESPACE {
namespace {

struct Products {
  void (*score)(RowBlock, Upcoming);
  void (*mix)(RowBlock, Upcoming);
};

template <typename T>
constexpr Products kProducts = {RowProducts<T>::score, RowProducts<T>::mix};

Products products_for(DType cache_type) {
  switch (cache_type) {
    case DType::Float16: return kProducts<hwy::float16_t>;
    case DType::BFloat16: return kProducts<hwy::bfloat16_t>;
    default: return kProducts<float>;
  }
}

/// Short blocks keep the stream from memory even, and long ones save arithmetic.
std::int64_t block_keys_for(std::int64_t rows, std::int64_t element_bytes) {
  if (rows > 8) return kBlockKeys;
  return rows <= 4 && element_bytes == 4 ? kBlockKeys / 4 : kBlockKeys / 2;
}

struct Row {
  Head head;
  std::int64_t query;
};

/// What a row's masks say of a vector of keys. Lanes beyond the keys have an addend of -inf.
struct MaskVector {
  HWY_INLINE MaskVector(const Row& row, IndexRange span, std::int64_t first, std::int64_t end) {
    const Head& head = row.head;
    const std::int64_t count = std::min(kLanes, end - first);
    is_visible = hn::AndNot(before(span.first - first), before(span.end - first));
    if (head.keep) {
      const hn::Rebind<std::uint8_t, hn::DFromV<Vector>> bytes;
      const hn::Rebind<std::int32_t, hn::DFromV<Vector>> integers;
      const std::uint8_t* keep = &head.keep.at(row.query, first);
      const auto kept = head.keep.column_stride == 0 ? hn::Set(bytes, *keep)
                        : count == kLanes            ? hn::LoadU(bytes, keep)
                                                     : hn::LoadN(bytes, keep, count);
      const auto is_kept = hn::Gt(hn::PromoteTo(integers, kept), hn::Zero(integers));
      is_visible = hn::And(is_visible, hn::RebindMask(kFloats, is_kept));
    }
    Vector bias = hn::Zero(kFloats);
    if (head.bias) {
      const float* given = &head.bias.at(row.query, first);
      bias = head.bias.column_stride == 0 ? hn::Set(kFloats, *given)
                                          : hn::LoadN(kFloats, given, count);
    }
    const HiddenScore& rule = head.problem->hidden;
    const Vector hidden = hn::Set(kFloats, rule.value);
    addend = hn::IfThenElse(is_visible, bias, rule.adds_bias ? hn::Add(hidden, bias) : hidden);
    addend = hn::IfThenElse(before(count), addend, hn::Set(kFloats, -kInfinity));
  }

  static HWY_INLINE hn::Mask<hn::DFromV<Vector>> before(std::int64_t lane) {
    return hn::FirstN(kFloats, std::clamp<std::int64_t>(lane, 0, kLanes));
  }

  hn::Mask<hn::DFromV<Vector>> is_visible;
  Vector addend;
};

/// Keys pass by in blocks, and each row's softmax is kept up to date as they do. A row's state is
/// its weighted values, and at its end the largest score and the sum of weights.
class Rows {
 public:
  Rows(const Call& call, const Bundle& bundle)
      : call_(call),
        problem_(call.problem()),
        bundle_(bundle),
        count_(bundle.rows.size()),
        query_stride_(round_up(problem_.depth, kFloatsPerLine)),
        state_size_(state_size(problem_)),
        value_vectors_(divide_up(problem_.value_depth, kLanes)) {
    const std::int64_t floats = count_ * (kBlockKeys + query_stride_ + state_size_);
    scores_ = reinterpret_cast<float*>(thread_scratch(floats * sizeof(float)));
    queries_ = scores_ + count_ * kBlockKeys;
    survey_masks();
  }

  void attend(const Chunk& chunk) {
    float* own_states = queries_ + count_ * query_stride_;
    const std::int64_t chunk_size = count_ * state_size_;
    const float* all_states = chunk.count == 1 ? own_states : chunk.states;
    states_ = chunk.count == 1 ? own_states : chunk.states + chunk.index * chunk_size;
    const std::int64_t length = round_up(divide_up(reach_.size(), chunk.count), kLanes);
    const std::int64_t first = reach_.first + chunk.index * length;
    const IndexRange keys = {first, std::min(first + length, reach_.end)};
    if (keys.size() > 0) {
      fetching(row_at(0).head.k.from(first), keys.size(), problem_.depth)
          .fetch(3 * kLinesPerSoftmax);
    }
    start_rows();
    attend_keys(keys);
    if (chunk.count > 1 && ++std::atomic_ref(*chunk.completed) < chunk.count) return;
    for (std::int64_t index = 0; index < count_; ++index) {
      const Row row = row_at(index);
      if (!write_result(row, all_states + index * state_size_, chunk.count, chunk_size)) {
        attend_carefully(row.head, row.query, pace_);
      }
    }
  }

 private:
  HWY_INLINE Row row_at(std::int64_t index) const {
    const std::int64_t row = bundle_.rows.first + index;
    return {call_.head(bundle_.batch, row / problem_.queries), row % problem_.queries};
  }

  std::int64_t largest_place() const { return state_size_ - 2; }
  std::int64_t sum_place() const { return state_size_ - 1; }

  void survey_masks() {
    // Padding is mostly on one side, so that the last key or else the first is plain.
    std::int64_t hint = call_.keys() - 1;
    shared_span_ = {0, call_.keys()};
    for (std::int64_t index = 0; index < count_; ++index) {
      const Row row = row_at(index);
      const Query query(row.head, row.query);
      is_plain_ = is_plain_ && query.has_plain_key(hint);
      reach_ = hull(reach_, query.reach(negligible_addend(is_plain_)));
      shared_span_ = overlap(shared_span_, query.span());
    }
  }

  void start_rows() const {
    const Vector scale = hn::Set(kFloats, problem_.scale);
    for (std::int64_t index = 0; index < count_; ++index) {
      const Row row = row_at(index);
      const float* given = row.head.q.from(row.query, 0).data;
      for (std::int64_t done = 0; done < problem_.depth; done += kLanes) {
        WholeVector::store(hn::Mul(hn::LoadN(kFloats, given + done, problem_.depth - done), scale),
                           queries_ + index * query_stride_ + done);
      }
      float* state = states_ + index * state_size_;
      std::fill_n(state, state_size_, 0.0F);
      state[largest_place()] = -kInfinity;
    }
  }

  /// Rows with gaps between them are left to the processor's own prefetching.
  Upcoming fetching(CacheRows rows, std::int64_t count, std::int64_t depth) const {
    return {rows.data, rows.stride == depth * element_bytes_ ? count * rows.stride : 0};
  }

  /// The keys of the block that this thread will most likely take after the one that ends here.
  Upcoming keys_after(const Head& head, std::int64_t end) const {
    if (end < reach_.end) {
      return fetching(head.k.from(end), std::min(block_keys_, reach_.end - end), problem_.depth);
    }
    const bool is_last = bundle_.rows.end == problem_.heads * problem_.queries;
    if (is_last) return fetching(head.k, 0, 0);
    return fetching(row_at(count_).head.k.from(reach_.first), std::min(block_keys_, reach_.size()),
                    problem_.depth);
  }

  void attend_keys(IndexRange keys) {
    const Head head = row_at(0).head;
    const Products products = products_for(problem_.cache_type);
    for (std::int64_t first = keys.first; first < keys.end; first += block_keys_) {
      const IndexRange block = {first, std::min(first + block_keys_, keys.end)};
      const std::int64_t size = block.size();
      pace_.add(count_ * kBlockKeys * (1 + value_vectors_));
      const bool is_masked = head.bias || head.keep || overlap(block, shared_span_).size() < size;
      if (is_masked && !is_needed(block)) continue;
      const CacheRows values = head.v.from(first);
      products.score(
          {count_, queries_, query_stride_, scores_, head.k.from(first), size, problem_.depth},
          fetching(values, size, problem_.value_depth));
      Upcoming next_keys = keys_after(head, block.end);
      for (std::int64_t index = 0; index < count_; ++index) {
        next_keys.fetch(kLinesPerSoftmax);
        finish_scores(index, block, is_masked);
        weigh(index, divide_up(size, kLanes));
      }
      products.mix({count_, states_, state_size_, scores_, values, size, problem_.value_depth},
                   next_keys);
    }
  }

  bool is_needed(IndexRange keys) const {
    const Vector bound = hn::Set(kFloats, negligible_addend(is_plain_));
    for (std::int64_t index = 0; index < count_; ++index) {
      const Row row = row_at(index);
      const IndexRange span = row.head.span(row.query);
      for (std::int64_t key = keys.first; key < keys.end; key += kLanes) {
        const MaskVector masks(row, span, key, keys.end);
        if (!hn::AllTrue(kFloats, hn::Le(masks.addend, bound))) return true;
      }
    }
    return false;
  }

  /// Turns products into scores, and fills them up to whole vectors with -inf.
  HWY_INLINE void finish_scores(std::int64_t index, IndexRange keys, bool is_masked) const {
    float* scores = scores_ + index * kBlockKeys;
    const std::int64_t vectors = divide_up(keys.size(), kLanes);
    if (problem_.softcap > 0) {
      std::fill(scores + keys.size(), scores + vectors * kLanes, 0.0F);
      cap_products(scores, vectors, problem_.softcap);
    }
    if (is_masked) return apply_masks(row_at(index), keys, scores);
    std::fill(scores + keys.size(), scores + vectors * kLanes, -kInfinity);
  }

  HWY_INLINE void apply_masks(const Row& row, IndexRange keys, float* scores) const {
    const Vector bound = hn::Set(kFloats, negligible_addend(is_plain_));
    const IndexRange span = row.head.span(row.query);
    for (std::int64_t key = keys.first; key < keys.end; key += kLanes, scores += kLanes) {
      const MaskVector masks(row, span, key, keys.end);
      Vector product = WholeVector::load(scores);
      if (!problem_.hidden.adds_product) product = hn::IfThenElseZero(masks.is_visible, product);
      WholeVector::store(hn::IfThenElse(hn::Le(masks.addend, bound), hn::Set(kFloats, -kInfinity),
                                        hn::Add(product, masks.addend)),
                         scores);
    }
  }

  HWY_INLINE void weigh(std::int64_t index, std::int64_t vectors) const {
    float* scores = scores_ + index * kBlockKeys;
    float* state = states_ + index * state_size_;
    const Vector before = hn::Set(kFloats, state[largest_place()]);
    const Vector largest = hn::MaxOfLanes(kFloats, largest_in(scores, vectors, kLanes, before));
    const Vector offset = offset_for(largest);
    const Vector correction = correction_for(before, offset);
    scale_rows(state, value_vectors_, kLanes, correction);
    const float sum = hn::ReduceSum(kFloats, exponentiate(scores, vectors, kLanes, offset));
    state[largest_place()] = hn::GetLane(largest);
    state[sum_place()] = state[sum_place()] * hn::GetLane(correction) + sum;
  }

  /// Joins a row's states for all chunks, and its sink. False if the result is not to be trusted.
  bool write_result(const Row& row, const float* states, std::int64_t chunks,
                    std::int64_t stride) const {
    const float sink = row.head.sinks ? row.head.sinks.at(row.query, 0) : -kInfinity;
    float largest = sink;
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
      largest = std::max(largest, states[chunk * stride + largest_place()]);
    }
    // The keys that were left out may matter after all if no score is plain.
    if (!(largest > (is_plain_ ? kPlainScore : -kInfinity))) return false;
    const Vector offset = hn::Set(kFloats, largest);
    float* corrections = scores_;
    float sum = hn::GetLane(weight_of(hn::Set(kFloats, sink - largest)));
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
      const float* state = states + chunk * stride;
      corrections[chunk] =
          hn::GetLane(correction_for(hn::Set(kFloats, state[largest_place()]), offset));
      sum += corrections[chunk] * state[sum_place()];
    }
    const Vector factor = hn::Set(kFloats, 1 / sum);
    float* y = row.head.y + row.query * problem_.y_strides[2];
    Vector flaws = hn::Zero(kFloats);
    for (std::int64_t done = 0; done < problem_.value_depth; done += kLanes) {
      Vector result = hn::Zero(kFloats);
      for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
        result = hn::MulAdd(WholeVector::load(states + chunk * stride + done),
                            hn::Set(kFloats, corrections[chunk]), result);
      }
      result = hn::Mul(result, factor);
      flaws = hn::Or(flaws, hn::Sub(result, result));
      if (done + kLanes <= problem_.value_depth) {
        WholeVector::store(result, y + done);
      } else {
        FirstLanes{problem_.value_depth - done}.store(result, y + done);
      }
    }
    return hn::AllFalse(kFloats, hn::IsNaN(flaws));
  }

  /// As many as memory delivers while one row's scores become weights.
  static constexpr std::int64_t kLinesPerSoftmax = 8;
  static_assert(kMostChunks <= kBlockKeys, "a row of scores holds the chunks' corrections");

  const Call& call_;
  const AttentionProblem& problem_;
  Bundle bundle_;
  std::int64_t count_;
  std::int64_t query_stride_;
  std::int64_t state_size_;
  std::int64_t value_vectors_;
  std::int64_t element_bytes_ = static_cast<std::int64_t>(dtype_size(problem_.cache_type));
  std::int64_t block_keys_ = block_keys_for(count_, element_bytes_);
  /// Whether each row has a plain key.
  bool is_plain_ = true;
  /// The keys that can matter to some row.
  IndexRange reach_ = {0, 0};
  /// The keys that are in the span of each.
  IndexRange shared_span_ = {0, 0};
  Pace pace_;
  float* scores_ = nullptr;
  float* queries_ = nullptr;
  float* states_ = nullptr;
};

void attend_rows(const Call& call, const Bundle& bundle, const Chunk& chunk) {
  Rows(call, bundle).attend(chunk);
}

}  // namespace
}  // namespace minirt::cpu::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace minirt::cpu::attention {

HWY_EXPORT(attend_rows);

void attend_by_rows(const Call& call, const Bundle& bundle, const Chunk& chunk) {
  HWY_DYNAMIC_DISPATCH(attend_rows)(call, bundle, chunk);
}

}  // namespace minirt::cpu::attention
#endif
