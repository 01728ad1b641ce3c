#include "tests/fuzz/random.h"

#include <cmath>
#include <cstring>

#include "graph/shape_context.h"

namespace minirt::fuzz {
namespace {

void require_small(const Shape& shape) {
  require(element_count(shape) <= 8192, "the tensor is too large to be quick");
}

void copy_element(const Tensor& source, std::int64_t from, Tensor& target, std::int64_t to) {
  const std::size_t size = dtype_size(source.dtype());
  std::memcpy(static_cast<char*>(target.mutable_raw_data()) + to * size,
              static_cast<const char*>(source.raw_data()) + from * size, size);
}

}  // namespace

std::int64_t Random::integer() {
  if (!one_in(3)) return below(9) - 2;
  const int power = one_in(2) ? 3 + below(6) : pick({16, 24, 31, 32, 40, 53, 62, 63, 63});
  const std::uint64_t number = (std::uint64_t{1} << power) + below(3) - 1;
  return static_cast<std::int64_t>(one_in(3) ? 0 - number : number);
}

float Random::real() {
  if (!one_in(3)) return static_cast<float>(below(33) - 8) / 8;
  if (one_in(2)) return static_cast<float>(integer());
  return pick({NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 1e-9F, 1e-40F, -0.0F});
}

std::string Random::text() {
  return pick({"", "a", "b c", "A", " ", "1", "-2.5", "1e999", "NaN", "\xc3\xa9", "\xff", "(a*)*"});
}

DType Random::dtype() {
  if (one_in(2)) return pick({DType::Float32, DType::Int64, DType::Int32, DType::Float64});
  const int number = 1 + below(24);
  return static_cast<DType>(number < 14 ? number : number + 2);  // Not the complex types.
}

std::int64_t Random::extent() {
  return one_in(8) ? pick({0, 0, 0, 7, 8, 9, 16, 17, 33, 64, 130}) : 1 + below(4);
}

Shape Random::shape() {
  Shape extents(below(one_in(4) ? 7 : 5));
  for (std::int64_t& one : extents) one = extent();
  return extents;
}

Shape Random::similar(Shape shape) {
  if (shape.empty() || one_in(5)) {
    shape.insert(shape.begin() + below(shape.size() + 1), extent());
  } else if (one_in(4)) {
    shape.erase(shape.begin() + below(shape.size()));
  } else {
    // An empty tensor can have huge extents at no cost.
    const bool is_empty = std::ranges::count(shape, 0) > 0;
    pick(shape) = is_empty ? integer() : extent();
  }
  return shape;
}

Tensor Random::tensor(DType dtype, const Shape& shape) {
  require_small(shape);
  if (dtype == DType::String) {
    std::vector<std::string> texts(element_count(shape));
    for (std::string& one : texts) one = text();
    return Tensor::strings(std::move(texts), shape);
  }
  const bool is_wild = one_in(4);
  if (is_floating(dtype)) {
    Tensor reals = Tensor::uninitialized(DType::Float32, shape);
    for (float& one : reals.mutable_data<float>()) {
      one = is_wild ? real() : static_cast<float>(below(17) - 4) / 4;
    }
    return reals.cast(dtype);
  }
  Tensor integers = Tensor::uninitialized(DType::Int64, shape);
  for (std::int64_t& one : integers.mutable_data<std::int64_t>()) {
    one = is_wild ? integer() : below(3);
  }
  return integers.cast(dtype);
}

void Random::mutate(onnx::TensorProto& proto) {
  Tensor values = to_tensor(proto);
  const DType type = values.dtype();
  switch (below(8)) {
    case 0: return assign(proto, tensor(dtype(), one_in(2) ? values.shape() : shape()));
    case 1: return assign(proto, tensor(type, values.shape()));
    case 2:
    case 3:
    case 4: return assign(proto, resized(values, similar(values.shape())));
    default: break;
  }
  if (values.size() == 0 || type == DType::String) return assign(proto, tensor(type, shape()));
  const Tensor element = is_floating(type) ? Tensor::scalar(real()) : Tensor::scalar(integer());
  copy_element(element.cast(type), 0, values, below(values.size()));
  assign(proto, values);
}

void Random::mutate(std::string& bytes) {
  const std::size_t size = bytes.size();
  bytes.resize(size + 1 + below(32));
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
}

Tensor to_tensor(const onnx::TensorProto& proto) {
  WeightSource no_files;
  return import_tensor(proto, no_files);
}

void assign(onnx::TensorProto& proto, const Tensor& tensor) {
  onnx::TensorProto fresh;
  fresh.set_name(proto.name());
  export_tensor(tensor, fresh);
  proto = std::move(fresh);
}

Tensor resized(const Tensor& tensor, const Shape& shape) {
  require_small(shape);
  Tensor result = Tensor::zeros(tensor.dtype(), shape);
  for (std::int64_t index = 0; tensor.size() > 0 && index < result.size(); ++index) {
    copy_element(tensor, index % tensor.size(), result, index);
  }
  return result.clone();  // Strings still belong to `tensor`.
}

std::size_t deliver(const std::string& bytes, std::uint8_t* data, std::size_t size,
                    std::size_t capacity) {
  if (bytes.size() > capacity) return std::min(size, capacity);
  std::ranges::copy(bytes, data);
  return bytes.size();
}

}  // namespace minirt::fuzz
