#pragma once

#if __cplusplus <= 201703L
// Unlike #error, a header that is missing stops the compiler before the errors that would follow.
#include "minirt needs C++20: compile with -std=c++20, or use only its header c_api.h"
#endif

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "minirt/dtype.h"
#include "minirt/export.h"

namespace minirt {

using Shape = std::vector<std::int64_t>;

/// A row-major array. Copying a Tensor shares its elements; clone() copies them.
///
/// It is dense and in the host's memory, unless you make it otherwise with with_room() or
/// device_view(). What hands out its elements throws if they are not both.
class MINIRT_API Tensor {
 public:
  /// The memory holds `capacity` entries along `axis`, of which the shape counts those in use.
  struct Room {
    std::size_t axis;
    std::int64_t capacity;
  };

  /// No tensor, which is also how an empty ONNX optional is written.
  Tensor() = default;

  /// A new tensor of zeros.
  static Tensor zeros(DType dtype, Shape shape);

  /// A new tensor whose elements are to be written before they are read.
  static Tensor uninitialized(DType dtype, Shape shape);

  /// A new tensor that holds a copy of the values.
  template <typename Range>
  static Tensor copy_of(const Range& values, Shape shape) {
    return view(values, std::move(shape)).clone();
  }
  template <typename T>
  static Tensor copy_of(std::initializer_list<T> values, Shape shape) {
    return view(values, std::move(shape)).clone();
  }

  template <typename T>
  static Tensor scalar(T value) {
    return view(&value, {}).clone();
  }

  static Tensor strings(std::vector<std::string> values, Shape shape);

  /// An ONNX sequence, of type DType::Sequence and shape {items.size()}.
  static Tensor sequence(std::vector<Tensor> items);

  /// The caller's memory as a tensor, with no copy. The memory must outlive the tensor's use.
  /// A view of const elements is read-only.
  template <typename T>
  static Tensor view(T* elements, Shape shape) {
    return view(dtype_of<T>(), elements, std::move(shape));
  }
  template <typename Range>
    requires requires(Range& range) { std::size(range); } && (!std::is_array_v<Range>)
  static Tensor view(Range& elements, Shape shape) {
    Tensor tensor = view(std::data(elements), std::move(shape));
    tensor.require_size(std::size(elements));
    return tensor;
  }
  template <typename T>
  static Tensor view(std::span<T>&& elements, Shape shape) {
    return view(static_cast<std::span<T>&>(elements), std::move(shape));
  }
  /// As above, for numbers whose type is known only at run time. The tensor keeps `owner` alive.
  static Tensor view(DType dtype, void* elements, Shape shape,
                     std::shared_ptr<const void> owner = {});
  static Tensor view(DType dtype, const void* elements, Shape shape,
                     std::shared_ptr<const void> owner = {});
  /// As view, for numbers in the memory of a device such as "cuda:0".
  static Tensor device_view(std::string_view device, DType dtype, void* elements, Shape shape,
                            std::shared_ptr<const void> owner = {});
  /// No tensor yet. Given as an output, it is replaced by a new one on that device.
  static Tensor placeholder(std::string_view device);

  bool has_value() const noexcept { return dtype_ != DType::Undefined; }
  DType dtype() const noexcept { return dtype_; }
  const Shape& shape() const noexcept { return shape_; }
  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * dtype_size(dtype_); }
  /// False for a view of memory that something else must keep alive.
  bool owns_memory() const noexcept { return owner_ != nullptr; }
  /// True if minirt allocated the elements and no other Tensor shares them.
  bool is_sole_owner() const noexcept { return is_allocated_ && owner_.use_count() == 1; }

  /// "cpu" or "cuda:N".
  std::string device() const;
  bool is_on_host() const noexcept { return gpu_ < 0; }

  /// The first `length` entries along an axis, in the same memory. The rest is room: as an output,
  /// the result may take any length that fits, and may grow where it lies.
  Tensor with_room(std::size_t axis, std::int64_t length) const;
  std::optional<Room> room() const noexcept {
    if (room_axis_ < 0) return {};
    return Room{static_cast<std::size_t>(room_axis_), capacity_};
  }
  /// Sets how many entries of a tensor with room are in use. It moves no element.
  void set_length(std::int64_t length);
  /// The same memory, for an output of any shape that has at most as many elements. Each run gives
  /// it the result's shape, dense from the start of the memory, so it can be used again and again.
  Tensor as_buffer() const;
  /// How many elements a buffer can take. Nothing for any other tensor.
  std::optional<std::int64_t> buffer_size() const noexcept {
    return is_buffer_ ? std::optional(capacity_) : std::nullopt;
  }
  /// Sets the shape of a buffer. It moves no element.
  void set_shape(const Shape& shape);
  /// All of the memory, with any room, as a dense tensor. That of a buffer is a vector.
  Tensor storage() const;
  /// False if room lies between the elements. clone() then gives a dense copy.
  bool is_dense() const noexcept { return !has_gaps_; }

  /// The elements, which last as long as this tensor or a copy. Throws if T does not match dtype().
  template <typename T>
  std::span<const T> data() const {
    require_dtype(dtype_of<T>());
    return {static_cast<const T*>(raw_data()), static_cast<std::size_t>(size_)};
  }
  /// The elements, for writing. Throws also if the tensor is read-only.
  template <typename T>
  std::span<T> mutable_data() {
    require_dtype(dtype_of<T>());
    return {static_cast<T*>(mutable_raw_data()), static_cast<std::size_t>(size_)};
  }
  /// The elements' bytes. Their layout is private for strings and sequences.
  const void* raw_data() const {
    if (has_gaps_ || !is_on_host()) refuse_access();
    return elements_;
  }
  void* mutable_raw_data();
  /// Where the memory starts, on whatever device and with whatever room.
  const void* address() const noexcept { return elements_; }
  void* mutable_address();

  /// An element of a tensor of strings, counted in row-major order.
  const std::string& string_at(std::int64_t index) const;
  /// The tensors in a sequence.
  std::span<const Tensor> items() const;

  /// A dense copy, with no room, of a tensor on the host.
  Tensor clone() const;
  /// The same elements, which must be dense, under another shape.
  Tensor reshaped(Shape shape) const;
  /// The values converted to another numeric type, as ONNX's Cast does.
  Tensor cast(DType dtype) const;

 private:
  friend class SequenceRoom;

  void require_dtype(DType expected) const;
  void require_size(std::size_t given) const;
  [[noreturn]] void refuse_access() const;

  DType dtype_ = DType::Undefined;
  bool writable_ = false;
  bool is_allocated_ = false;
  bool has_gaps_ = false;
  bool is_buffer_ = false;
  std::int32_t gpu_ = -1;
  std::int32_t room_axis_ = -1;
  std::int64_t capacity_ = 0;
  std::int64_t size_ = 0;
  Shape shape_;
  const void* elements_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// Tensors by name, in the order in which they were added.
class MINIRT_API TensorMap {
 public:
  struct Entry {
    std::string name;
    Tensor tensor;
  };

  TensorMap() = default;
  TensorMap(std::initializer_list<Entry> entries);
  explicit TensorMap(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  /// Adds a tensor, or replaces the one of that name.
  void set(std::string name, Tensor tensor);

  /// Null if there is none of that name.
  const Tensor* find(std::string_view name) const noexcept;

  /// Throws an error that lists the names if there is none such.
  const Tensor& operator[](std::string_view name) const&;
  const Tensor& operator[](std::size_t index) const&;
  /// A temporary map hands out a tensor of its own, so that a reference to it does not dangle.
  Tensor operator[](std::string_view name) && { return (*this)[name]; }
  Tensor operator[](std::size_t index) && { return (*this)[index]; }

  std::size_t size() const noexcept { return entries_.size(); }
  bool empty() const noexcept { return entries_.empty(); }
  auto begin() const noexcept { return entries_.begin(); }
  auto end() const noexcept { return entries_.end(); }
  auto begin() noexcept { return entries_.begin(); }
  auto end() noexcept { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

/// A shape as text, such as "(1,3,224,224)".
MINIRT_API std::string shape_text(std::span<const std::int64_t> shape);

}  // namespace minirt
