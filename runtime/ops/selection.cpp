// Operators whose output's size depends on the values of their inputs.

#include <algorithm>

#include "graph/shape_context.h"
#include "kernels/cpu/engines.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/search.h"
#include "runtime/implementation.h"

namespace minirt {
namespace {

/// The first input as slices along the node's axis, or flattened if it has none.
struct Slices {
  Tensor data;
  std::size_t axis = 0;
  AxisSplit split;

  explicit Slices(const EagerCall& call) : data(*call.inputs[0]) {
    if (call.node.attributes.has("axis")) {
      axis = normalize_axis(call.node.attributes.integer("axis"), data.shape().size());
    } else {
      data = data.reshaped({data.size()});
    }
    const std::span<const std::int64_t> shape = data.shape();
    split = {element_count(shape.first(axis)), shape[axis], element_count(shape.subspan(axis + 1))};
  }

  Tensor take(const Extents& indices) const {
    Shape shape = data.shape();
    shape[axis] = std::ssize(indices);
    Tensor result = Tensor::uninitialized(data.dtype(), std::move(shape));
    if (result.size() == 0) return result;
    const std::array<const void*, 2> inputs = {data.raw_data(), indices.data()};
    void* output = result.mutable_raw_data();
    cpu::prepare(GatherProblem{data.dtype(), DType::Int64, split, std::ssize(indices)})
        .run({inputs.data(), &output});
    // Strings that were only moved still belong to the input.
    return data.dtype() == DType::String ? result.clone() : result;
  }
};

Tensor as_tensor(const Extents& numbers) {
  return Tensor::copy_of(numbers, {std::ssize(numbers)});
}

/// Whether each element is not zero, or not empty.
Tensor as_flags(const Tensor& tensor) {
  if (tensor.dtype() == DType::Bool) return tensor;
  if (tensor.dtype() != DType::String) return tensor.cast(DType::Bool);
  Tensor flags = Tensor::uninitialized(DType::Bool, tensor.shape());
  std::int64_t index = 0;
  for (bool& flag : flags.mutable_data<bool>()) flag = !tensor.string_at(index++).empty();
  return flags;
}

Extents find_non_zero(const Tensor& tensor) {
  const Tensor flags = as_flags(tensor);
  const std::span bytes(static_cast<const std::uint8_t*>(flags.raw_data()), flags.size());
  Extents positions(bytes.size() - std::ranges::count(bytes, 0));
  // Every position is written, and only some are kept: a branch here could not be predicted.
  for (std::int64_t index = 0, found = 0; found < std::ssize(positions); ++index) {
    positions[found] = index;
    found += bytes[index] != 0 ? 1 : 0;
  }
  return positions;
}

void run_non_zero(EagerCall& call) {
  const Shape& shape = call.inputs[0]->shape();
  Extents positions = find_non_zero(*call.inputs[0]);
  call.outputs[0] = Tensor::uninitialized(DType::Int64, {std::ssize(shape), std::ssize(positions)});
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    auto* index = call.outputs[0].mutable_data<std::int64_t>().data() + axis * positions.size();
    for (std::int64_t& position : positions) {
      const std::int64_t outer = axis > 0 ? position / shape[axis] : 0;
      *index++ = position - outer * shape[axis];
      position = outer;
    }
  }
}

void run_compress(EagerCall& call) {
  require(call.inputs[1]->shape().size() == 1, "the condition must be a vector");
  const Slices slices(call);
  const Extents chosen = find_non_zero(*call.inputs[1]);
  require(chosen.empty() || chosen.back() < slices.split.length,
          "the condition selects beyond an axis of length {}", slices.split.length);
  call.outputs[0] = slices.take(chosen);
}

void run_unique(EagerCall& call) {
  const Slices slices(call);
  const AxisSplit split = slices.split;
  const std::vector<std::uint64_t> keys = cpu::sort_keys(slices.data);
  const auto precedes = [&](std::int64_t left, std::int64_t right) {
    for (std::int64_t outer = 0; outer < split.outer; ++outer) {
      const std::uint64_t* one = keys.data() + (outer * split.length + left) * split.inner;
      const std::uint64_t* two = keys.data() + (outer * split.length + right) * split.inner;
      const auto [first, second] = std::mismatch(one, one + split.inner, two);
      if (first != one + split.inner) return *first < *second;
    }
    return false;
  };
  Extents order = identity_permutation(split.length);
  std::ranges::stable_sort(order, precedes);

  Extents firsts;
  Extents first_of(split.length);
  for (const std::int64_t slice : order) {
    if (firsts.empty() || precedes(firsts.back(), slice)) firsts.push_back(slice);
    first_of[slice] = firsts.back();
  }
  if (!call.node.attributes.flag("sorted")) std::ranges::sort(firsts);
  Extents inverse(split.length);
  Extents counts(firsts.size());
  for (std::int64_t place = 0; place < std::ssize(firsts); ++place) inverse[firsts[place]] = place;
  for (std::int64_t slice = 0; slice < split.length; ++slice) {
    inverse[slice] = inverse[first_of[slice]];
    ++counts[inverse[slice]];
  }
  const std::array results = {slices.take(firsts), as_tensor(firsts), as_tensor(inverse),
                              as_tensor(counts)};
  std::copy_n(results.begin(), call.outputs.size(), call.outputs.begin());
}

/// Null if the input is absent or empty.
template <typename T>
const T* optional_scalar(const EagerCall& call, std::size_t index) {
  const Tensor* tensor = index < call.inputs.size() ? call.inputs[index] : nullptr;
  if (tensor == nullptr || tensor->size() == 0) return nullptr;
  require(tensor->size() == 1, "input {} must be a scalar", index);
  return tensor->data<T>().data();
}

void run_suppression(EagerCall& call) {
  const Tensor& boxes = *call.inputs[0];
  const Tensor& scores = *call.inputs[1];
  const Shape& shape = scores.shape();
  if (shape.size() != 3 || boxes.shape() != Shape{shape[0], shape[2], 4}) {
    fail(ErrorKind::RunFailed, "boxes of shape {} do not fit scores of shape {}",
         shape_text(boxes.shape()), shape_text(shape));
  }
  const auto* most = optional_scalar<std::int64_t>(call, 2);
  const auto* overlap = optional_scalar<float>(call, 3);
  const cpu::Suppression options{most != nullptr ? *most : 0, overlap != nullptr ? *overlap : 0,
                                 optional_scalar<float>(call, 4),
                                 call.node.attributes.flag("center_point_box")};
  const std::int64_t classes = shape[1];
  const std::int64_t count = shape[2];
  std::vector<Extents> chosen(count > 0 ? shape[0] * classes : 0);
  cpu::parallel_for(std::ssize(chosen), [&](std::int64_t list) {
    chosen[list] =
        cpu::suppress_overlaps(boxes.data<float>().data() + list / classes * count * 4,
                               scores.data<float>().subspan(list * count, count), options);
  });
  Extents triples;
  for (std::int64_t list = 0; list < std::ssize(chosen); ++list) {
    for (const std::int64_t box : chosen[list]) {
      triples.insert(triples.end(), {list / classes, list % classes, box});
    }
  }
  call.outputs[0] = Tensor::copy_of(triples, {std::ssize(triples) / 3, 3});
}

}  // namespace

void implement_selection_operators(ImplementationTable& table) {
  table["NonZero"] = {.run = run_non_zero};
  table["Compress"] = {.run = run_compress};
  table["Unique"] = {.run = run_unique};
  table["NonMaxSuppression"] = {.run = run_suppression};
}

}  // namespace minirt
