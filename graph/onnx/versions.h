#pragma once

// The differences between an operator's versions, which end at import and return at export.

#include <span>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace minirt {

/// A node as the file has it.
struct NodeDraft {
  std::string op;
  int opset;
  std::vector<Value*> inputs;
  Attributes attributes;
  std::size_t output_count;
};

/// An attribute that a later version of its operator takes as an input.
struct MovedAttribute {
  enum class Form { Int64s, Int64, Floats, Float, LikeFirstInput };

  std::string_view op;
  std::string_view attribute;
  std::size_t input;
  /// The first opset that has the input.
  int opset;
  Form form = Form::Int64s;
};

std::span<const MovedAttribute> moved_attributes();

/// Rewrites a draft in terms of the newest version, with the nodes that this takes before it.
/// `defaults` are those of its own version.
void upgrade(NodeDraft& draft, const Attributes& defaults, Builder& builder);

}  // namespace minirt
