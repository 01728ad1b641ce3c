#include "kernels/cpu/search.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/dtype.h"
#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/parallel.h"

namespace minirt::cpu {
namespace {

template <typename T>
std::uint64_t key_of(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    const auto bits = std::bit_cast<Bits>(value);
    const Bits key = (bits & kSign) != 0 ? -bits : bits | kSign;
    return std::isnan(value) ? ~Bits{0} : key;
  } else {
    return static_cast<std::uint64_t>(value) + (std::is_signed_v<T> ? 1ULL << 63 : 0);
  }
}

/// Makes the keys of the elements from `first` on.
using KeyMaker = void (*)(const void* elements, std::int64_t first, std::span<std::uint64_t> keys);

KeyMaker key_maker(DType type) {
  return visit_arithmetic(type, []<typename T>(T) -> KeyMaker {
    return [](const void* elements, std::int64_t first, std::span<std::uint64_t> keys) {
      const T* next = static_cast<const T*>(elements) + first;
      for (std::uint64_t& key : keys) key = key_of(*next++);
    };
  });
}

/// The smallest key is the best.
struct Candidate {
  std::uint64_t key;
  std::int64_t index;

  bool operator<(const Candidate& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

struct TopK {
  KeyMaker make_keys;
  std::int64_t length;
  std::int64_t k;
  /// Turns a key into one whose smallest is the best.
  std::uint64_t flip;

  /// Whenever the pool is full, only the best k stay, and the last of them sets the bar.
  void select(const void* x, std::int64_t row, std::span<Candidate> pool, std::int64_t* y) const {
    std::array<std::uint64_t, 256> block;
    std::uint64_t bar = UINT64_MAX;
    auto end = pool.begin();
    const auto keep_best = [&] {
      std::nth_element(pool.begin(), pool.begin() + (k - 1), end);
      end = pool.begin() + k;
      bar = pool[k - 1].key;
    };
    for (std::int64_t index = 0; index < length;) {
      const std::span keys(block.data(), std::min(length - index, std::ssize(block)));
      make_keys(x, row * length + index, keys);
      for (const std::uint64_t key : keys) {
        if ((key ^ flip) <= bar) {
          if (end == pool.end()) keep_best();
          *end++ = {key ^ flip, index};
        }
        ++index;
      }
    }
    keep_best();
    std::sort(pool.begin(), end);
    std::transform(pool.begin(), end, y + row * k, [](const Candidate& one) { return one.index; });
  }
};

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;
  float area;
};

Box read_box(const float* numbers, bool has_centre) {
  Box box{.low = {}, .high = {}, .area = 1};
  for (int axis = 0; axis < 2; ++axis) {
    const float first = numbers[axis];
    const float second = numbers[axis + 2];
    box.low[axis] = has_centre ? first - second / 2 : std::min(first, second);
    box.high[axis] = has_centre ? first + second / 2 : std::max(first, second);
    box.area *= box.high[axis] - box.low[axis];
  }
  return box;
}

bool overlaps(const Box& one, const Box& two, float threshold) {
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float side =
        std::min(one.high[axis], two.high[axis]) - std::max(one.low[axis], two.low[axis]);
    if (side <= 0) return false;
    shared *= side;
  }
  return shared / (one.area + two.area - shared) > threshold;
}

}  // namespace

std::vector<std::uint64_t> sort_keys(const Tensor& tensor) {
  std::vector<std::uint64_t> keys(tensor.size());
  if (tensor.dtype() != DType::String) {
    const DType type = compute_type(tensor.dtype());
    const Tensor numbers = type == tensor.dtype() ? tensor : tensor.cast(type);
    key_maker(type)(numbers.raw_data(), 0, keys);
    return keys;
  }
  std::vector<std::string_view> sorted;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    sorted.emplace_back(tensor.string_at(index));
  }
  std::ranges::sort(sorted);
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const std::string_view text = tensor.string_at(index);
    keys[index] = std::ranges::lower_bound(sorted, text) - sorted.begin();
  }
  return keys;
}

Kernel prepare_top_k(DType type, std::int64_t rows, std::int64_t length, std::int64_t k,
                     bool largest) {
  constexpr std::int64_t kTaskElements = 1 << 13;
  constexpr std::int64_t kMostTasks = 128;
  const TopK top{key_maker(type), length, k, largest ? UINT64_MAX : 0};
  const std::int64_t pool_size = std::min(length, 2 * k + 16);
  const std::int64_t per_task =
      std::max(divide_up(kTaskElements, length), divide_up(rows, kMostTasks));
  const std::int64_t tasks = divide_up(rows, per_task);
  const auto run = [=](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::span pool(static_cast<Candidate*>(operands.workspace) + task * pool_size,
                           pool_size);
      for (std::int64_t row = task * per_task; row < std::min(rows, (task + 1) * per_task); ++row) {
        top.select(operands.inputs[0], row, pool, operands.output<std::int64_t>(0));
      }
    });
  };
  return {.name = "top-k",
          .run = run,
          .workspace_bytes = tasks * pool_size * sizeof(Candidate),
          .bytes = static_cast<double>(rows * length * dtype_size(type)),
          .tasks = tasks};
}

std::vector<std::int64_t> suppress_overlaps(const float* boxes, std::span<const float> scores,
                                            const Suppression& options) {
  std::vector<Candidate> candidates;
  for (std::int64_t index = 0; index < std::ssize(scores); ++index) {
    if (options.score_threshold == nullptr || scores[index] > *options.score_threshold) {
      candidates.push_back({~key_of(scores[index]), index});
    }
  }
  std::sort(candidates.begin(), candidates.end());
  std::vector<std::int64_t> chosen;
  std::vector<Box> kept;
  for (const Candidate& candidate : candidates) {
    if (std::ssize(chosen) >= options.most) break;
    if (kept.size() > 1000) check_interrupt();
    const Box box = read_box(boxes + 4 * candidate.index, options.has_centres);
    const auto hides = [&](const Box& better) {
      return overlaps(better, box, options.iou_threshold);
    };
    if (std::ranges::any_of(kept, hides)) continue;
    kept.push_back(box);
    chosen.push_back(candidate.index);
  }
  return chosen;
}

}  // namespace minirt::cpu
