#include "core/sequence.h"

#include <atomic>

#include "core/guard.h"
#include "core/limits.h"
#include "core/memory.h"

namespace minirt {
namespace {

/// The slots outside [first, end) belong to no sequence yet. Each is claimed at most once.
struct ItemList {
  explicit ItemList(std::vector<Tensor> items) : slots(std::move(items)) {}

  std::vector<Tensor> slots;
  std::atomic<const Tensor*> first = slots.data();
  std::atomic<const Tensor*> end = slots.data() + slots.size();
  /// An item's shape takes about as much as the item.
  MemoryCharge charge{2 * slots.size() * sizeof(Tensor)};
};

ItemList& list_of(const std::shared_ptr<const void>& owner) {
  return *const_cast<ItemList*>(static_cast<const ItemList*>(owner.get()));
}

void append(std::vector<Tensor>& slots, std::span<const Tensor> items) {
  Pace pace;
  for (const Tensor& item : items) {
    pace.add(Pace::kAllocation);
    slots.push_back(item);
  }
}

}  // namespace

Tensor Tensor::sequence(std::vector<Tensor> items) try {
  const auto list = std::make_shared<ItemList>(std::move(items));
  Tensor tensor;
  tensor.dtype_ = DType::Sequence;
  tensor.size_ = std::ssize(list->slots);
  tensor.shape_ = {tensor.size_};
  tensor.elements_ = list->slots.data();
  tensor.owner_ = list;
  return tensor;
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

Tensor SequenceRoom::window(const Tensor& sequence, std::ptrdiff_t first, std::ptrdiff_t count) {
  Tensor part = sequence;
  part.elements_ = sequence.items().data() + first;
  part.shape_[0] = part.size_ = count;
  return part;
}

Tensor SequenceRoom::inserted(const Tensor& sequence, std::ptrdiff_t place, const Tensor& item) {
  const std::span<const Tensor> items = sequence.items();
  const std::ptrdiff_t count = std::ssize(items);
  ItemList& list = list_of(sequence.owner_);
  const std::ptrdiff_t start = items.data() - list.slots.data();
  const Tensor* first = items.data();
  const Tensor* end = first + count;
  const bool appends = place == count;
  if (appends && start + count < std::ssize(list.slots) &&
      list.end.compare_exchange_strong(end, end + 1)) {
    list.slots[start + count] = item;
    return window(sequence, 0, count + 1);
  }
  if (place == 0 && start > 0 && list.first.compare_exchange_strong(first, first - 1)) {
    list.slots[start - 1] = item;
    return window(sequence, -1, count + 1);
  }
  const std::ptrdiff_t room = appends || place == 0 ? count / 2 : 0;
  std::vector<Tensor> slots;
  slots.reserve(count + 1 + 2 * room);
  slots.resize(room);
  append(slots, items.first(place));
  slots.push_back(item);
  append(slots, items.subspan(place));
  slots.resize(slots.size() + room);
  Tensor result = window(Tensor::sequence(std::move(slots)), room, count + 1);
  list_of(result.owner_).first += room;
  list_of(result.owner_).end -= room;
  return result;
}

Tensor SequenceRoom::erased(const Tensor& sequence, std::ptrdiff_t place) {
  const std::span<const Tensor> items = sequence.items();
  const std::ptrdiff_t rest = std::ssize(items) - 1;
  if (place == 0 || place == rest) return window(sequence, place == 0 ? 1 : 0, rest);
  std::vector<Tensor> slots;
  slots.reserve(rest);
  append(slots, items.first(place));
  append(slots, items.subspan(place + 1));
  return Tensor::sequence(std::move(slots));
}

}  // namespace minirt
