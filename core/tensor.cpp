#include "minirt/tensor.h"

#include <algorithm>

#include "core/convert.h"
#include "core/dtype.h"
#include "core/extents.h"
#include "core/format.h"
#include "core/limits.h"
#include "core/memory.h"

namespace minirt {
namespace {

/// Kernels see a tensor of strings as an array of pointers, which they move like any other.
struct StringStorage {
  std::vector<std::string> values;
  std::vector<const std::string*> pointers;
  MemoryCharge charge;
};

std::size_t memory_of(const std::string& text) {
  return sizeof(std::string) + sizeof(void*) + text.size();
}

void require_element_type(DType dtype) {
  if (dtype == DType::Sequence || dtype_size(dtype) == 0) {
    fail(ErrorKind::InvalidArgument, "a tensor's elements cannot have the type {}", dtype);
  }
}

}  // namespace

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  require_element_type(dtype);
  const std::size_t bytes = byte_count(dtype, shape);
  std::shared_ptr<std::byte> memory = allocate(bytes);
  void* elements = memory.get();
  if (dtype == DType::String) clear_bytes(elements, bytes);
  return view(dtype, elements, std::move(shape), std::move(memory));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = uninitialized(dtype, std::move(shape));
  clear_bytes(tensor.mutable_raw_data(), tensor.byte_size());
  return tensor;
}

Tensor Tensor::strings(std::vector<std::string> values, Shape shape) {
  auto storage = std::make_shared<StringStorage>();
  storage->values = std::move(values);
  storage->pointers.reserve(storage->values.size() + 1);
  std::size_t bytes = 0;
  Pace pace;
  for (const std::string& value : storage->values) {
    pace.add();
    bytes += memory_of(value);
    storage->pointers.push_back(&value);
  }
  storage->charge.add(bytes);
  storage->pointers.push_back(nullptr);  // Never an empty array, whose address is null.
  const void* elements = storage->pointers.data();
  Tensor tensor = view(DType::String, elements, std::move(shape), storage);
  tensor.require_size(storage->values.size());
  return tensor;
}

Tensor Tensor::view(DType dtype, const void* elements, Shape shape,
                    std::shared_ptr<const void> owner) {
  require_element_type(dtype);
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.elements_ = elements;
  tensor.owner_ = std::move(owner);
  if (elements == nullptr && tensor.size_ > 0) {
    fail(ErrorKind::InvalidArgument, "a tensor cannot view a null pointer");
  }
  return tensor;
}

Tensor Tensor::view(DType dtype, void* elements, Shape shape, std::shared_ptr<const void> owner) {
  Tensor tensor =
      view(dtype, static_cast<const void*>(elements), std::move(shape), std::move(owner));
  tensor.writable_ = true;
  return tensor;
}

void* Tensor::mutable_raw_data() {
  if (!writable_) fail(ErrorKind::InvalidArgument, "this tensor is read-only; clone() it first");
  return const_cast<void*>(elements_);
}

const std::string& Tensor::string_at(std::int64_t index) const {
  static const std::string empty;
  require_dtype(DType::String);
  if (index < 0 || index >= size_) {
    fail(ErrorKind::InvalidArgument, "there is no element {} in a tensor of {}", index, size_);
  }
  const std::string* element = static_cast<const std::string* const*>(elements_)[index];
  return element != nullptr ? *element : empty;
}

std::span<const Tensor> Tensor::items() const {
  require_dtype(DType::Sequence);
  return {static_cast<const Tensor*>(elements_), static_cast<std::size_t>(size_)};
}

Tensor Tensor::clone() const {
  if (!has_value()) return {};
  Pace pace;
  if (dtype_ == DType::Sequence) {
    std::vector<Tensor> copies;
    copies.reserve(size_);
    for (const Tensor& item : items()) {
      pace.add(Pace::kAllocation + item.size());
      copies.push_back(item.clone());
    }
    return sequence(std::move(copies));
  }
  if (dtype_ == DType::String) {
    std::vector<std::string> copies;
    copies.reserve(size_);
    // Many elements may point to one long string, so the copies are charged as they are made.
    for (MemoryCharge charge; std::ssize(copies) < size_;) {
      const std::string& text = string_at(std::ssize(copies));
      pace.add(Pace::kAllocation + std::ssize(text));
      charge.add(memory_of(text));
      copies.push_back(text);
    }
    return strings(std::move(copies), shape_);
  }
  Tensor copy = uninitialized(dtype_, shape_);
  copy_bytes(copy.mutable_raw_data(), elements_, byte_size());
  return copy;
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor tensor = view(dtype_, elements_, std::move(shape), owner_);
  tensor.require_size(size_);
  tensor.writable_ = writable_;
  return tensor;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = uninitialized(dtype, shape_);
  convert_elements(dtype_, elements_, dtype, result.mutable_raw_data(), size_);
  return result;
}

void Tensor::require_dtype(DType expected) const {
  if (dtype_ != expected) {
    fail(ErrorKind::InvalidArgument, "the tensor holds {}, not {}", dtype_, expected);
  }
}

void Tensor::require_size(std::size_t given) const {
  if (given != static_cast<std::size_t>(size_)) {
    fail(ErrorKind::InvalidArgument, "the shape {} takes {} elements, but {} were given",
         shape_text(shape_), size_, given);
  }
}

TensorMap::TensorMap(std::initializer_list<Entry> entries) : entries_(entries) {}

void TensorMap::set(std::string name, Tensor tensor) {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found != entries_.end()) {
    found->tensor = std::move(tensor);
  } else {
    entries_.push_back({std::move(name), std::move(tensor)});
  }
}

const Tensor* TensorMap::find(std::string_view name) const noexcept {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found != entries_.end() ? &found->tensor : nullptr;
}

const Tensor& TensorMap::operator[](std::string_view name) const& {
  if (const Tensor* tensor = find(name)) return *tensor;
  fail(ErrorKind::InvalidArgument, "there is no tensor named '{}'; the names are: {}", name,
       join(entries_, ", ", [](const Entry& entry) { return entry.name; }));
}

const Tensor& TensorMap::operator[](std::size_t index) const& {
  if (index >= entries_.size()) {
    fail(ErrorKind::InvalidArgument, "there is no tensor {} among {}", index, entries_.size());
  }
  return entries_[index].tensor;
}

}  // namespace minirt
