#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/extents.h"
#include "core/map_program.h"
#include "minirt/tensor.h"

namespace minirt {

class Graph;

/// An attribute of a kind that minirt only passes through: a serialized AttributeProto.
struct OpaqueAttribute {
  std::string bytes;
};

using AttributeValue = std::variant<std::int64_t, float, std::string, Extents, std::vector<float>,
                                    std::vector<std::string>, Tensor, std::shared_ptr<Graph>,
                                    MapProgram, OpaqueAttribute>;

struct Attribute {
  std::string name;
  AttributeValue value;
};

/// A node's attributes, sorted by name. Those with a default in ONNX's schema are always present.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  bool has(std::string_view name) const { return find(name) != nullptr; }
  const AttributeValue* find(std::string_view name) const;
  void set(std::string_view name, AttributeValue value);
  void erase(std::string_view name);
  void add_defaults(const Attributes& defaults);

  /// Throws if it is missing or has another type.
  template <typename T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) reject(name);
    return *value;
  }
  template <typename T>
  T get_or(std::string_view name, T fallback) const {
    return has(name) ? get<T>(name) : fallback;
  }

  std::int64_t integer(std::string_view name) const { return get<std::int64_t>(name); }
  bool flag(std::string_view name) const { return get_or<std::int64_t>(name, 0) != 0; }
  float real(std::string_view name) const { return get<float>(name); }
  const std::string& text(std::string_view name) const { return get<std::string>(name); }
  const Extents& integers(std::string_view name) const { return get<Extents>(name); }
  /// The place of a text attribute among the values that it may have.
  std::size_t choice(std::string_view name, std::initializer_list<std::string_view> values) const;
  /// An attribute that holds the number of an element type.
  DType dtype(std::string_view name) const;
  Graph& graph(std::string_view name) const { return *get<std::shared_ptr<Graph>>(name); }

  auto begin() const { return attributes_.begin(); }
  auto end() const { return attributes_.end(); }

 private:
  [[noreturn]] void reject(std::string_view name) const;

  std::vector<Attribute> attributes_;
};

/// A scalar for a number or a text, and a vector for a list. Empty for a graph and the like.
Tensor attribute_tensor(const AttributeValue& value);

/// For people: long lists and tensors are abbreviated.
std::string attribute_text(const AttributeValue& value);

/// Equal only for values that mean the same.
std::string attribute_key(const AttributeValue& value);

/// Equal only for equal tensors. Large ones are told apart by their address.
std::string tensor_key(const Tensor& tensor);

/// The elements of a small tensor, or else its type and shape.
std::string tensor_text(const Tensor& tensor);

}  // namespace minirt
