#include "kernels/cpu/classical/key_table.h"

#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <string_view>

#include "core/dtype.h"
#include "core/extents.h"
#include "core/limits.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::cpu {
namespace {

std::string_view text_at(const void* elements, std::int64_t index) {
  const std::string* text = static_cast<const std::string* const*>(elements)[index];
  return text != nullptr ? *text : std::string_view();
}

/// It is drawn anew in each process, so that no file's keys all collide.
std::uint64_t hash_multiplier() {
  static const std::uint64_t drawn = [] {
    std::random_device device;
    return std::uint64_t{device()} << 32 | device() | 1;
  }();
  return drawn;
}

[[noreturn]] void refuse_element(DType dtype, const void* element) {
  const Tensor one = Tensor::view(dtype, element, {});
  fail(ErrorKind::RunFailed, "'{}' is not one of its categories",
       dtype == DType::String ? one.string_at(0)
                              : format("{}", one.cast(DType::Int64).data<std::int64_t>()[0]));
}

using Places = std::span<const std::int64_t>;

/// Calls `write(operands, first, places)` for each stretch of the elements.
template <typename Write>
Kernel finding_kernel(std::shared_ptr<const KeyTable> table, std::int64_t count,
                      std::size_t result_bytes, bool is_strict, Write write) {
  constexpr std::int64_t kMostElements = 2048;
  const auto stretch =
      std::min(divide_up(64 << 10, static_cast<std::int64_t>(result_bytes)), kMostElements);
  const DType key_type = table->keys().dtype();
  const std::size_t key_bytes = dtype_size(key_type);
  const std::int64_t tasks = divide_up(count, stretch);
  auto run = [=, table = std::move(table)](const Operands& operands) {
    parallel_for(tasks, [&](std::int64_t task) {
      const std::int64_t first = task * stretch;
      const std::byte* elements = operands.input<std::byte>(0) + first * key_bytes;
      std::array<std::int64_t, kMostElements> room;
      const std::span places(room.data(), std::min(stretch, count - first));
      table->find(elements, std::ssize(places), places.data());
      const auto unknown = is_strict ? std::ranges::find(places, table->size()) : places.end();
      if (unknown != places.end())
        refuse_element(key_type, elements + (unknown - places.begin()) * key_bytes);
      write(operands, first, places);
    });
  };
  const auto elements = static_cast<double>(count);
  return {.name = "lookup",
          .run = std::move(run),
          .flops = elements * (key_type == DType::String ? 400 : 50),
          .bytes = elements * static_cast<double>(key_bytes + result_bytes),
          .tasks = tasks};
}

}  // namespace

template <typename Visit>
void KeyTable::for_each_code(const void* elements, std::int64_t count, Visit visit) const {
  if (keys_.dtype() == DType::String) {
    const void* keys = keys_.raw_data();
    Pace pace;
    for (std::int64_t index = 0; index < count; ++index) {
      const std::string_view text = text_at(elements, index);
      pace.add(Pace::kAllocation + std::ssize(text));
      visit(index, std::hash<std::string_view>()(text),
            [&](std::int64_t place) { return text_at(keys, place) == text; });
    }
    return;
  }
  visit_arithmetic(keys_.dtype(), [&]<typename T>(T) {
    for (std::int64_t index = 0; index < count; ++index) {
      const T number = static_cast<const T*>(elements)[index];
      std::uint64_t code = 0;
      if constexpr (std::is_floating_point_v<T>) {
        // -0 + 0 is 0.
        code = std::isnan(number) ? UINT64_MAX : std::bit_cast<std::uint64_t>(number + 0.0);
      } else {
        code = number;  // NOLINT(bugprone-signed-char-misuse)
      }
      visit(index, code, [](std::int64_t) { return true; });
    }
  });
}

KeyTable::KeyTable(Tensor keys) : keys_(std::move(keys)) {
  if (is_integer(keys_.dtype()) && size() > 0) {
    const Tensor numbers = keys_.cast(DType::Int64);
    const auto [lowest, highest] = std::ranges::minmax(numbers.data<std::int64_t>());
    lowest_ = lowest;
    const std::uint64_t range = static_cast<std::uint64_t>(highest) - lowest_;
    if (std::cmp_less(range, 8 * size() + 1024)) {
      direct_ = ChargedArray<std::int64_t>(range + 2);
      std::ranges::fill(direct_, size());
      for_each_code(keys_.raw_data(), size(), [&](std::int64_t place, std::uint64_t code, auto) {
        direct_[code - lowest_] = place;
      });
      return;
    }
  }
  // Each collision costs a mispredicted branch, so a small table is mostly empty.
  const std::size_t count = std::bit_ceil<std::size_t>(
      std::max(3 * size(), std::min<std::int64_t>(16 * size(), 2048)) + 2);
  slots_ = ChargedArray<Slot>(count);
  std::ranges::fill(slots_, Slot{0, size()});
  multiplier_ = hash_multiplier();
  shift_ = 64 - std::countr_zero(count);
  Pace pace;
  for_each_code(keys_.raw_data(), size(),
                [&](std::int64_t place, std::uint64_t code, auto is_same) {
                  pace.add(Pace::kAllocation);
                  slots_[probe(code, is_same)] = {code, place};
                });
}

void KeyTable::find(const void* elements, std::int64_t count, std::int64_t* places) const {
  if (direct_.empty()) {
    return for_each_code(elements, count,
                         [&](std::int64_t index, std::uint64_t code, auto is_same) {
                           places[index] = slots_[probe(code, is_same)].place;
                         });
  }
  for_each_code(elements, count,
                [places, direct = direct_.data(), lowest = lowest_, last = direct_.size() - 1](
                    std::int64_t index, std::uint64_t code, auto) {
                  places[index] = direct[std::min(code - lowest, last)];
                });
}

Kernel prepare_lookup(std::shared_ptr<const KeyTable> table, std::int64_t count, DType value_type) {
  return visit_storage(value_type, [&]<typename T>(T) {
    return finding_kernel(std::move(table), count, sizeof(T), false,
                          [](const Operands& operands, std::int64_t first, Places places) {
                            const T* values = operands.input<T>(1);
                            T* next = operands.output<T>(0) + first;
                            for (const std::int64_t place : places) *next++ = values[place];
                          });
  });
}

Kernel prepare_one_hot(std::shared_ptr<const KeyTable> table, std::int64_t count, bool is_strict) {
  const std::int64_t width = table->size();
  return finding_kernel(std::move(table), count, width * sizeof(float), is_strict,
                        [width](const Operands& operands, std::int64_t first, Places places) {
                          float* row = operands.output<float>(0) + first * width;
                          clear_bytes(row, places.size() * width * sizeof(float));
                          for (const std::int64_t place : places) {
                            if (place < width) row[place] = 1;
                            row += width;
                          }
                        });
}

}  // namespace minirt::cpu
