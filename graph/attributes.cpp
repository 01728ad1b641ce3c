#include "graph/attributes.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/format.h"

namespace minirt {
namespace {

constexpr std::size_t kMostShown = 8;
/// Longer lists, and tensors of more bytes, are told apart by their address.
constexpr std::size_t kMostCompared = 1024;

template <typename T>
std::string list_text(const std::vector<T>& list) {
  if (list.size() > kMostShown) return format("[{} items]", list.size());
  return "[" + join(list, ",") + "]";
}

struct TensorOf {
  Tensor operator()(const Tensor& tensor) const { return tensor; }
  Tensor operator()(std::int64_t number) const { return Tensor::scalar(number); }
  Tensor operator()(float number) const { return Tensor::scalar(number); }
  Tensor operator()(const std::string& text) const { return Tensor::strings({text}, {}); }
  Tensor operator()(const std::vector<std::string>& list) const {
    return Tensor::strings(list, {std::ssize(list)});
  }
  template <typename T>
  Tensor operator()(const std::vector<T>& list) const {
    return Tensor::copy_of(list, {std::ssize(list)});
  }
  template <typename Other>
  Tensor operator()(const Other&) const {
    return {};
  }
};

struct TextOf {
  std::string operator()(const Tensor& tensor) const { return tensor_text(tensor); }
  std::string operator()(const std::shared_ptr<Graph>&) const { return "graph"; }
  std::string operator()(const OpaqueAttribute&) const { return "..."; }
  std::string operator()(const MapProgram& program) const {
    return join(program.instructions, "+",
                [](const MapInstruction& step) { return map_op_info(step.op).name; });
  }
  template <typename T>
  std::string operator()(const std::vector<T>& list) const {
    return list_text(list);
  }
  template <typename T>
  std::string operator()(const T& scalar) const {
    return format("{}", scalar);
  }
};

struct KeyOf {
  std::string operator()(const Tensor& tensor) const { return tensor_key(tensor); }
  std::string operator()(const std::string& text) const {
    return format("{}:{}", text.size(), text);
  }
  std::string operator()(const OpaqueAttribute& opaque) const { return (*this)(opaque.bytes); }
  std::string operator()(const std::shared_ptr<Graph>& graph) const {
    return format("{}", static_cast<const void*>(graph.get()));
  }
  std::string operator()(const MapProgram& program) const {
    return format("{}", static_cast<const void*>(&program));
  }
  template <typename T>
  std::string operator()(const std::vector<T>& list) const {
    if (list.size() > kMostCompared) return format("@{}", static_cast<const void*>(list.data()));
    return join(list, ",", *this);
  }
  template <typename T>
  std::string operator()(const T& scalar) const {
    return format("{}", scalar);
  }
};

}  // namespace

Attributes::Attributes(std::initializer_list<Attribute> attributes) {
  for (const Attribute& attribute : attributes) set(attribute.name, attribute.value);
}

const AttributeValue* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found != attributes_.end() ? &found->value : nullptr;
}

void Attributes::set(std::string_view name, AttributeValue value) {
  const auto place = std::ranges::lower_bound(attributes_, name, {}, &Attribute::name);
  if (place != attributes_.end() && place->name == name) {
    place->value = std::move(value);
  } else {
    attributes_.insert(place, {std::string(name), std::move(value)});
  }
}

void Attributes::erase(std::string_view name) {
  std::erase_if(attributes_, [&](const Attribute& attribute) { return attribute.name == name; });
}

void Attributes::add_defaults(const Attributes& defaults) {
  for (const Attribute& attribute : defaults) {
    if (!has(attribute.name)) set(attribute.name, attribute.value);
  }
}

std::size_t Attributes::choice(std::string_view name,
                               std::initializer_list<std::string_view> values) const {
  const auto* found = std::ranges::find(values, text(name));
  if (found != values.end()) return found - values.begin();
  fail(ErrorKind::InvalidModel, "the attribute '{}' is '{}', but must be one of: {}", name,
       text(name), join(values));
}

DType Attributes::dtype(std::string_view name) const {
  if (const auto found = dtype_from_onnx(integer(name))) return *found;
  fail(ErrorKind::Unsupported, "the attribute '{}' names element type {}, which is not supported",
       name, integer(name));
}

void Attributes::reject(std::string_view name) const {
  fail(ErrorKind::InvalidModel, "the attribute '{}' {}", name,
       has(name) ? "has the wrong type" : "is missing");
}

Tensor attribute_tensor(const AttributeValue& value) {
  return std::visit(TensorOf{}, value);
}

std::string attribute_text(const AttributeValue& value) {
  return std::visit(TextOf{}, value);
}

std::string attribute_key(const AttributeValue& value) {
  return format("{}={}", value.index(), std::visit(KeyOf{}, value));
}

std::string tensor_key(const Tensor& tensor) {
  std::string key = format("{}{}", tensor.dtype(), shape_text(tensor.shape()));
  if (tensor.byte_size() > kMostCompared) return format("{}@{}", key, tensor.raw_data());
  return key.append("=").append(static_cast<const char*>(tensor.raw_data()), tensor.byte_size());
}

std::string tensor_text(const Tensor& tensor) {
  const bool is_short =
      tensor.shape().size() <= 1 && std::cmp_less_equal(tensor.size(), kMostShown);
  if (!is_short || tensor.dtype() == DType::String) {
    return format("{}{}", tensor.dtype(), shape_text(tensor.shape()));
  }
  const std::string elements = is_floating(tensor.dtype())
                                   ? join(tensor.cast(DType::Float32).data<float>(), ",")
                                   : join(tensor.cast(DType::Int64).data<std::int64_t>(), ",");
  return tensor.shape().empty() ? elements : "[" + elements + "]";
}

}  // namespace minirt
