// Operators whose output's size depends on the values of their inputs.

#include <algorithm>
#include <compare>

#include "core/limits.h"
#include "core/memory.h"
#include "graph/shape_context.h"
#include "kernels/cpu/common/parallel.h"
#include "kernels/cpu/indexing/search.h"
#include "kernels/cpu/prepare.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

using Positions = ChargedArray<std::int64_t>;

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

  Tensor take(std::span<const std::int64_t> indices) const {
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

Tensor as_tensor(std::span<const std::int64_t> numbers) {
  return Tensor::copy_of(numbers, {std::ssize(numbers)});
}

/// Whether each element is not zero, or not empty.
Tensor as_flags(const Tensor& tensor) {
  if (tensor.dtype() == DType::Bool) return tensor;
  Tensor flags = Tensor::uninitialized(DType::Bool, tensor.shape());
  if (tensor.size() == 0) return flags;
  if (tensor.dtype() != DType::String) {
    const void* input = tensor.raw_data();
    void* output = flags.mutable_raw_data();
    cpu::prepare(CopyProblem{tensor.dtype(), DType::Bool, {tensor.size()}, {1}, {1}})
        .run({&input, &output});
    return flags;
  }
  std::int64_t index = 0;
  for (bool& flag : flags.mutable_data<bool>()) flag = !tensor.string_at(index++).empty();
  return flags;
}

Positions find_non_zero(const Tensor& tensor) {
  const Tensor flags = as_flags(tensor);
  return cpu::find_true({static_cast<const std::uint8_t*>(flags.raw_data()), flags.byte_size()});
}

void run_non_zero(EagerCall& call) {
  const Shape& shape = call.inputs[0]->shape();
  const Positions positions = find_non_zero(*call.inputs[0]);
  call.outputs[0] = Tensor::uninitialized(DType::Int64, {std::ssize(shape), std::ssize(positions)});
  Pace pace;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    auto* index = call.outputs[0].mutable_data<std::int64_t>().data() + axis * positions.size();
    // Positions rise, so most lie in the same row as the one before, and need no division.
    const std::int64_t length = shape[axis];
    std::int64_t row = 0;
    for (std::int64_t& position : positions) {
      pace.add();
      if (position - row * length >= length) row = position / length;
      *index++ = position - row * length;
      position = row;
    }
  }
}

void run_compress(EagerCall& call) {
  require(call.inputs[1]->shape().size() == 1, "the condition must be a vector");
  const Slices slices(call);
  const Positions chosen = find_non_zero(*call.inputs[1]);
  require(chosen.empty() || chosen.back() < slices.split.length,
          "the condition selects beyond an axis of length {}", slices.split.length);
  call.outputs[0] = slices.take(chosen);
}

void run_unique(EagerCall& call) {
  const Slices slices(call);
  const AxisSplit split = slices.split;
  const ChargedArray<std::int64_t> keys = cpu::sort_keys(slices.data);
  Pace pace;
  const auto compare = [&](std::int64_t left, std::int64_t right) {
    for (std::int64_t outer = 0; outer < split.outer && split.inner > 0; ++outer) {
      const std::int64_t* one = keys.data() + (outer * split.length + left) * split.inner;
      const std::int64_t* two = keys.data() + (outer * split.length + right) * split.inner;
      const auto [first, second] = std::mismatch(one, one + split.inner, two);
      pace.add(first - one);
      if (first != one + split.inner) return *first <=> *second;
    }
    return std::strong_ordering::equal;
  };
  const auto for_each_slice = [&](auto visit) {
    for (std::int64_t slice = 0; slice < split.length; ++slice) {
      pace.add();
      visit(slice);
    }
  };
  const Positions order(split.length);
  const bool is_empty = slices.data.size() == 0;
  const std::int64_t no_key = 0;
  cpu::order_by_keys(is_empty ? &no_key : keys.data(), is_empty ? 0 : split.inner, order);
  // That went by first elements alone, so slices that share theirs are left to sort.
  for (auto first = order.begin(); split.outer * split.inner > 1 && first != order.end();) {
    const auto end = std::find_if(first, order.end(), [&](std::int64_t slice) {
      pace.add();
      return keys[slice * split.inner] != keys[*first * split.inner];
    });
    std::sort(first, end, [&](std::int64_t left, std::int64_t right) {
      pace.add();
      const std::strong_ordering sign = compare(left, right);
      return std::is_eq(sign) ? left < right : std::is_lt(sign);
    });
    first = end;
  }

  // The first slice of each kind moves to the front of the order.
  const Positions first_of(split.length);
  std::int64_t kinds = 0;
  for_each_slice([&](std::int64_t rank) {
    const std::int64_t slice = order[rank];
    if (kinds == 0 || std::is_neq(compare(order[kinds - 1], slice))) order[kinds++] = slice;
    first_of[slice] = order[kinds - 1];
  });
  const std::span firsts = order.first(kinds);
  if (!call.node.attributes.flag("sorted")) {
    auto next = firsts.begin();
    for_each_slice([&](std::int64_t slice) {
      if (first_of[slice] == slice) *next++ = slice;
    });
  }
  const Positions inverse(split.length);
  const Positions counts(kinds);
  for (std::int64_t place = 0; place < kinds; ++place) {
    pace.add();
    inverse[firsts[place]] = place;
    counts[place] = 0;
  }
  for_each_slice([&](std::int64_t slice) {
    inverse[slice] = inverse[first_of[slice]];
    ++counts[inverse[slice]];
  });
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
  // The most that the lists take: each has every box, and each box becomes a triple.
  const std::int64_t lists = count > 0 ? shape[0] * classes : 0;
  MemoryCharge charge;
  charge.add(lists, sizeof(Extents) + 4 * sizeof(std::int64_t) *
                                          std::clamp<std::int64_t>(options.most, 0, count));
  std::vector<Extents> chosen(lists);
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
