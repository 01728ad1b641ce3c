#pragma once

// Operators that have no kernel are written in terms of those that do.

#include <map>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace minirt {

/// Adds nodes that compute the node's outputs, and returns those; null for one that is unused. It
/// may throw NotKnown, to be tried again once more is known. Node::opset has the node's version.
using LowerFunction = std::vector<Value*> (*)(Builder& builder, const Node& node);
using LoweringTable = std::map<std::string, LowerFunction, std::less<>>;

const LoweringTable& all_lowerings();

/// True if there is a lowering of minirt's own, or else a function body of ONNX's.
bool can_lower(const Node& node);

// Each family of lowerings, from its file in optimizer/lowerings.
void add_attention_lowerings(LoweringTable& table);
void add_basic_lowerings(LoweringTable& table);
void add_classical_lowerings(LoweringTable& table);
void add_microsoft_attention_lowerings(LoweringTable& table);
void add_microsoft_lowerings(LoweringTable& table);
void add_microsoft_block_lowerings(LoweringTable& table);
void add_microsoft_decoder_lowerings(LoweringTable& table);
void add_microsoft_expert_lowerings(LoweringTable& table);
void add_microsoft_quantized_lowerings(LoweringTable& table);
void add_quantization_lowerings(LoweringTable& table);
void add_recurrent_lowerings(LoweringTable& table);

}  // namespace minirt
