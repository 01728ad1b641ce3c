#include "kernels/cpu/indexing/search.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/dtype.h"
#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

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

/// Their order, for a sort that a deadline can end.
auto by_key(Pace& pace) {
  return [&pace](const Candidate& left, const Candidate& right) {
    pace.add();
    return left < right;
  };
}

struct TopK {
  KeyMaker make_keys;
  std::int64_t length;
  std::int64_t k;
  /// Turns a key into one whose smallest is the best.
  std::uint64_t flip;

  /// Whenever the pool is full, only the best k stay, and the last of them sets the bar.
  void select(const void* x, std::int64_t row, std::span<Candidate> pool, std::int64_t* y,
              Pace& pace) const {
    std::array<std::uint64_t, 256> block;
    std::uint64_t bar = UINT64_MAX;
    auto end = pool.begin();
    const auto keep_best = [&] {
      std::nth_element(pool.begin(), pool.begin() + (k - 1), end, by_key(pace));
      end = pool.begin() + k;
      bar = pool[k - 1].key;
    };
    for (std::int64_t index = 0; index < length;) {
      const std::span keys(block.data(), std::min(length - index, std::ssize(block)));
      pace.add(std::ssize(keys));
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
    std::sort(pool.begin(), end, by_key(pace));
    for (std::int64_t rank = 0; rank < k; ++rank) {
      pace.add();
      y[row * k + rank] = pool[rank].index;
    }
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

ChargedArray<std::uint64_t> sort_keys(const Tensor& tensor) {
  ChargedArray<std::uint64_t> keys(tensor.size());
  Pace pace;
  if (tensor.dtype() != DType::String) {
    constexpr std::int64_t kPiece = 1 << 12;
    const Tensor numbers = tensor.cast(compute_type(tensor.dtype()));
    const KeyMaker make_keys = key_maker(numbers.dtype());
    for (std::int64_t first = 0; first < tensor.size(); first += kPiece) {
      pace.add(kPiece);
      make_keys(numbers.raw_data(), first,
                keys.subspan(first, std::min(kPiece, tensor.size() - first)));
    }
    return keys;
  }
  const auto precedes = [&](std::string_view left, std::string_view right) {
    pace.add(1 + std::ssize(left) / 16);
    return left < right;
  };
  const ChargedArray<std::string_view> sorted(tensor.size());
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    pace.add();
    sorted[index] = tensor.string_at(index);
  }
  std::ranges::sort(sorted, precedes);
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    const std::string_view text = tensor.string_at(index);
    keys[index] = std::ranges::lower_bound(sorted, text, precedes) - sorted.begin();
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
      Pace pace;
      for (std::int64_t row = task * per_task; row < std::min(rows, (task + 1) * per_task); ++row) {
        top.select(operands.inputs[0], row, pool, operands.output<std::int64_t>(0), pace);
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
  const ChargedArray<Candidate> room(scores.size());
  std::size_t count = 0;
  Pace pace;
  for (std::int64_t index = 0; index < std::ssize(scores); ++index) {
    pace.add();
    if (options.score_threshold == nullptr || scores[index] > *options.score_threshold) {
      room[count++] = {~key_of(scores[index]), index};
    }
  }
  const std::span candidates = room.first(count);
  std::sort(candidates.begin(), candidates.end(), by_key(pace));
  std::vector<std::int64_t> chosen;
  std::vector<Box> kept;
  for (const Candidate& candidate : candidates) {
    if (std::ssize(chosen) >= options.most) break;
    pace.add(1 + std::ssize(kept));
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
