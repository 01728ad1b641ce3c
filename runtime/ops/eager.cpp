#include "runtime/ops/eager.h"

#include <algorithm>

#include "core/limits.h"
#include "core/memory.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

/// A copy of the pointers to strings does not own them yet.
Tensor owning(Tensor tensor) {
  return tensor.dtype() == DType::String ? tensor.clone() : tensor;
}

std::int64_t bytes_after(const Tensor& tensor, std::size_t axis) {
  return static_cast<std::int64_t>(
      byte_count(tensor.dtype(), std::span(tensor.shape()).subspan(axis + 1)));
}

void copy_rows(const std::byte* source, std::int64_t source_stride, std::byte* target,
               std::int64_t target_stride, std::int64_t rows, std::int64_t bytes, Pace& pace) {
  for (std::int64_t row = 0; row < rows && bytes > 0; ++row) {
    pace.add(1 + bytes / 4);
    copy_bytes(target + row * target_stride, source + row * source_stride, bytes);
  }
}

}  // namespace

std::int64_t only_integer(const Tensor& tensor, std::string_view what) {
  require(tensor.size() == 1, "{} must have one element, not {}", what, tensor.size());
  if (tensor.dtype() == DType::Bool) return *static_cast<const std::uint8_t*>(tensor.raw_data());
  return tensor.cast(DType::Int64).data<std::int64_t>().front();
}

void require_type(const Tensor& tensor, const Value& value) {
  if (tensor.dtype() == DType::Sequence) {
    if (tensor.size() > 0) require_type(tensor.items().front(), value);
    return;
  }
  const DType expected = value.type.dtype;
  if (tensor.dtype() == expected || expected == DType::Undefined || !tensor.has_value()) return;
  fail(ErrorKind::InvalidModel, "the value '{}' must be {}, but is {}", value.label(), expected,
       tensor.dtype());
}

Tensor slice(const Tensor& tensor, std::size_t axis, std::int64_t start, std::int64_t length) {
  Shape shape = tensor.shape();
  const std::int64_t extent = std::exchange(shape[axis], length);
  const std::int64_t rows = element_count(std::span(shape).first(axis));
  const std::int64_t step = bytes_after(tensor, axis);
  if (tensor.size() == 0) return Tensor::zeros(tensor.dtype(), std::move(shape));
  const std::byte* source = static_cast<const std::byte*>(tensor.raw_data()) + start * step;
  if (rows == 1) {
    return Tensor::view(tensor.dtype(), source, std::move(shape), std::make_shared<Tensor>(tensor));
  }
  Tensor part = Tensor::uninitialized(tensor.dtype(), std::move(shape));
  Pace pace;
  copy_rows(source, extent * step, static_cast<std::byte*>(part.mutable_raw_data()), length * step,
            rows, length * step, pace);
  return owning(std::move(part));
}

Tensor slice_at(const Tensor& tensor, std::size_t axis, std::int64_t index) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return slice(tensor, axis, index, 1).reshaped(std::move(shape));
}

Tensor concatenate(std::span<const Tensor> parts, std::int64_t axis, bool is_new_axis) {
  const Tensor& first = parts.front();
  Shape shape = first.shape();
  const std::size_t joint = normalize_axis(axis, shape.size() + (is_new_axis ? 1 : 0));
  const auto length_of = [&](const Tensor& part) { return is_new_axis ? 1 : part.shape()[joint]; };
  std::int64_t total = 0;
  Pace pace;
  for (const Tensor& part : parts) {
    pace.add(Pace::kAllocation);
    if (!is_new_axis && part.shape().size() == shape.size()) shape[joint] = length_of(part);
    if (part.dtype() != first.dtype() || part.shape() != shape) {
      fail(ErrorKind::InvalidModel, "{} {} and {} {} cannot be joined", first.dtype(),
           shape_text(first.shape()), part.dtype(), shape_text(part.shape()));
    }
    total += length_of(part);
    require(total < std::int64_t{1} << 60, "the result would be too long");
  }
  if (is_new_axis) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(joint), 0);
  require(shape.size() <= kMaxRank, "the result's rank is beyond the limit of {}", kMaxRank);
  shape[joint] = total;

  Tensor whole = Tensor::uninitialized(first.dtype(), shape);
  if (whole.size() == 0) return whole;
  const std::int64_t rows = element_count(std::span(shape).first(joint));
  const std::int64_t step = bytes_after(whole, joint);
  auto* target = static_cast<std::byte*>(whole.mutable_raw_data());
  for (const Tensor& part : parts) {
    const std::int64_t bytes = length_of(part) * step;
    copy_rows(static_cast<const std::byte*>(part.raw_data()), bytes, target, total * step, rows,
              bytes, pace);
    target += bytes;
  }
  return owning(std::move(whole));
}

}  // namespace minirt
