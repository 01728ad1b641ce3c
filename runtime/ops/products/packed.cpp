// Weights that come as the bytes of a block format.

#include "graph/onnx/codebooks.h"
#include "kernels/cpu/copy/gguf.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

void bind_dequantize_packed(Binder& binder) {
  const cpu::GgufFormat& layout = cpu::gguf_format(binder.attributes().text("format"));
  const Extents& shape = binder.output_shape();
  require(shape.back() % layout.elements == 0, "a row of {} does not divide into blocks of {}",
          shape.back(), layout.elements);
  const std::int64_t blocks = element_count(shape) / layout.elements;
  const View x = binder.dense(binder.input(0));
  require(x.size() % layout.bytes == 0 && x.size() / layout.bytes == blocks,
          "it has {} bytes for {} blocks of {} bytes", x.size(), blocks, layout.bytes);
  const View codebook =
      layout.codebook.empty() ? View{} : binder.constant(gguf_codebook(layout.codebook));
  const View y = binder.allocate(DType::Float32, shape);
  binder.launch(cpu::prepare_gguf_decoding(layout, blocks), {x, codebook}, {y});
  binder.set_output(0, y);
}

}  // namespace

void implement_packed_operators(ImplementationTable& table) {
  table["DequantizePacked"] = {bind_dequantize_packed};
}

}  // namespace minirt
