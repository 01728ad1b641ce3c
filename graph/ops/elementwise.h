#pragma once

#include <optional>
#include <vector>

#include "core/convert.h"
#include "core/map_program.h"
#include "graph/graph.h"

namespace minirt {

/// The operator of a fused chain. Its attribute "program" takes the node's inputs.
constexpr std::string_view kMapOp = "minirt::Map";

std::vector<std::string_view> elementwise_operators();

/// True if the node's only output is a function of its inputs' elements, broadcast to its shape.
bool is_elementwise(const Node& node);

/// The program of an elementwise node whose present inputs have these types, if one can do it.
std::optional<MapProgram> elementwise_program(const Node& node, std::vector<DType> input_types);

CastMode cast_mode(const Attributes& attributes);

}  // namespace minirt
