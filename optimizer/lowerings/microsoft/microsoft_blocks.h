#pragma once

// What the operators with weights in blocks share.

#include <cstdint>
#include <initializer_list>

#include "core/weights/weights.h"
#include "graph/graph.h"

namespace minirt {

/// Of accuracy_level. The lower ones stand for float32, float16 and bfloat16, which all run in
/// float32.
constexpr std::int64_t kInt8Level = 4;

/// Whether each is a constant, or null.
bool are_constants(std::initializer_list<const Value*> values);

/// Unsigned codes, with a zero point in the middle of their range unless there is one.
Weights unsigned_blocks(const Value* codes, const Value* scales, const Value* zeros, Extents shape,
                        std::int64_t bits, std::int64_t block);

}  // namespace minirt
