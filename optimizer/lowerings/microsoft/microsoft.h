#pragma once

// The operators that ONNX Runtime's tools write into models, in the domain com.microsoft.

#include <initializer_list>
#include <span>
#include <string_view>

#include "optimizer/lowering.h"

namespace minirt {

/// A node for which there is no schema, and so checks what a schema would have.
class ContribCall {
 public:
  /// Refuses any further input, any further output that is read, and any other attribute. Their
  /// names are separated by spaces.
  ContribCall(Builder& builder, const Node& node, std::size_t inputs, std::size_t outputs,
              std::string_view attributes = {});

  Builder& builder() const { return *builder_; }
  const Node& node() const { return *node_; }

  /// Refuses the node if the input is missing.
  Value* operator[](std::size_t index) const;
  Value* optional(std::size_t index) const { return node_->input(index); }
  bool is_read(std::size_t output) const;

  std::int64_t integer(std::string_view name, std::int64_t fallback) const {
    return node_->attributes.get_or(name, fallback);
  }
  float real(std::string_view name, float fallback) const {
    return node_->attributes.get_or(name, fallback);
  }
  /// An attribute that must be there, and be positive.
  std::int64_t count(std::string_view name) const;
  /// Refuses any other value than this.
  void require_default(std::string_view name, const AttributeValue& value) const;
  /// The attributes, without those named.
  Attributes attributes_but(std::initializer_list<std::string_view> names) const;

  Value* add(std::string op, std::vector<Value*> inputs, Attributes attributes = {}) const {
    return builder_->add(std::move(op), std::move(inputs), std::move(attributes));
  }
  /// The sum, or the one of the two that is not null.
  Value* plus(Value* left, Value* right) const;
  /// A scalar of the other value's type.
  Value* number(double value, const Value* like) const;
  Value* extent(Value* value, std::int64_t axis) const { return builder_->extent(value, axis); }
  Value* slice(Value* value, std::int64_t axis, std::int64_t start, std::int64_t end) const;

 private:
  Builder* builder_;
  const Node* node_;
};

/// Throws NotKnown.
std::int64_t known_rank(const Value* value);

void add_hybrid_decoder_lowerings(LoweringTable& table);
void add_retired_lowerings(LoweringTable& table);

}  // namespace minirt
