#pragma once

// The block formats of GGUF files, as ONNX's DequantizePacked defines them.

#include <cstdint>
#include <string_view>

#include "kernels/kernel.h"

namespace minirt::cpu {

struct GgufBlock;

struct GgufFormat {
  std::string_view name;
  /// These two measure one block.
  int elements;
  int bytes;
  void (*decode)(const GgufBlock& block, float* elements);
  /// Empty if it needs none.
  std::string_view codebook = {};
};

/// Throws if there is none of that name.
const GgufFormat& gguf_format(std::string_view name);

/// Inputs: the blocks, then the codebook as float32 (or null). Outputs: their elements, as float32.
Kernel prepare_gguf_decoding(const GgufFormat& format, std::int64_t blocks);

}  // namespace minirt::cpu
