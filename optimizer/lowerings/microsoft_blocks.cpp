// ONNX Runtime's operators for weights that are quantized in blocks.

#include <algorithm>
#include <array>

#include "core/dtype.h"
#include "graph/ops/products/matrix.h"
#include "optimizer/lowerings/microsoft.h"

namespace minirt {
namespace {

/// Splits each byte into codes of `bits` bits, the lowest first, along the last axis.
Value* unpack(const ContribCall& call, Value* bytes, std::int64_t bits) {
  require(bytes->type.dtype == DType::UInt8 && known_rank(bytes) > 0,
          "packed values must be an array of uint8");
  if (bits == 8) return bytes;
  if (bits != 2 && bits != 4) fail(ErrorKind::Unsupported, "{} bits are not supported", bits);
  std::vector<std::uint8_t> codes;
  for (int byte = 0; byte < 256; ++byte) {
    for (std::int64_t shift = 0; shift < 8; shift += bits) {
      codes.push_back((byte >> shift) % (1 << bits));
    }
  }
  Builder& builder = call.builder();
  Value* table = builder.constant(Tensor::copy_of(codes, {256, 8 / bits}));
  Extents shape(known_rank(bytes), 0);
  shape.back() = -1;
  return builder.reshape(call.add("Gather", {table, builder.cast(bytes, DType::Int32)}), shape);
}

std::vector<Value*> lower_matmul_n_bits(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 6, 1,
                         "K N bits block_size accuracy_level weight_prepacked");
  call.require_default("weight_prepacked", 0);
  const std::int64_t k = call.count("K");
  const std::int64_t n = call.count("N");
  const std::int64_t block = call.count("block_size");
  const std::int64_t blocks = divide_up(k, block);
  const std::int64_t bits = call.integer("bits", 4);
  const DType dtype = call[0]->type.dtype;
  const auto codes_of = [&](Value* bytes, std::int64_t count) {
    Value* codes = unpack(call, builder.reshape(bytes, {n, -1}), bits);
    return builder.cast(call.slice(codes, 1, 0, count), dtype);
  };
  // An optional input says which block each row of the weights is in.
  Value* block_of_row = call.optional(4);
  const auto per_block = [&](Value* parameter) {
    parameter = builder.reshape(parameter, {n, blocks, 1});
    if (block_of_row == nullptr) return parameter;
    return call.add("Gather", {parameter, call.slice(block_of_row, 0, 0, k)}, {{"axis", 1}});
  };
  Value* codes = block_of_row != nullptr
                     ? builder.reshape(codes_of(call[1], k), {n, k, 1})
                     : builder.reshape(codes_of(call[1], blocks * block), {n, blocks, block});
  Value* zero = call.optional(3);
  if (zero == nullptr) {
    zero = builder.scalar(1 << (bits - 1), dtype);
  } else {
    zero = per_block(zero->type.dtype == DType::UInt8 ? codes_of(zero, blocks) : zero);
  }
  Value* weights = call.add("Mul", {call.add("Sub", {codes, zero}), per_block(call[2])});
  weights = call.slice(builder.reshape(weights, {n, -1}), 1, 0, k);
  return {call.plus(call.add(std::string(kFusedMatMulOp), {call[0], weights}, {{"transB", 1}}),
                    call.optional(5))};
}

/// The 4-bit formats of bitsandbytes: codes stand for fixed fractions of their block's maximum.
std::vector<Value*> lower_matmul_bnb4(Builder& builder, const Node& node) {
  static constexpr std::array<std::array<float, 16>, 2> kFractions = {{
      {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F,  // FP4
       0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
      {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.09105004F,  // NF4
       0, 0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
  }};
  const ContribCall call(builder, node, 3, 1, "K N block_size quant_type transB training_mode");
  call.require_default("transB", 1);
  const std::int64_t kind = node.attributes.integer("quant_type");
  require(kind == 0 || kind == 1, "'quant_type' cannot be {}", kind);
  std::vector<float> pairs;
  for (const float high : kFractions[kind]) {
    for (const float low : kFractions[kind]) pairs.insert(pairs.end(), {high, low});
  }
  const Extents shape = {call.count("N"), call.count("K")};
  const auto flat = [&](Value* value) {
    return call.slice(builder.reshape(value, {-1}), 0, 0, shape[0] * shape[1]);
  };
  Value* table = builder.constant(Tensor::copy_of(pairs, {256, 2}).cast(call[0]->type.dtype));
  Value* fractions = call.add("Gather", {table, builder.cast(call[1], DType::Int32)});
  Value* maxima = call.add(
      "Expand", {builder.reshape(call[2], {-1, 1}), builder.integers({call.count("block_size")})});
  Value* weights = builder.reshape(call.add("Mul", {flat(fractions), flat(maxima)}), shape);
  return {call.add(std::string(kFusedMatMulOp), {call[0], weights}, {{"transB", 1}})};
}

/// Only the rows that are asked for are dequantized.
std::vector<Value*> lower_gather_block_quantized(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 4, 1, "bits block_size gather_axis quantize_axis");
  const auto axis_of = [&](std::string_view name, std::int64_t fallback) {
    return static_cast<std::int64_t>(
        normalize_axis(call.integer(name, fallback), known_rank(call[0])));
  };
  const std::int64_t gather_axis = axis_of("gather_axis", 0);
  std::int64_t axis = axis_of("quantize_axis", 1);
  const auto gather = [&](Value* table) {
    if (is_integer(table->type.dtype) && dtype_bits(table->type.dtype) < 8) {
      table = builder.cast(table, DType::Int8);  // Gather takes nothing narrower.
    }
    return call.add("Gather", {table, call[1]}, {{"axis", gather_axis}});
  };
  const bool gathers_first = axis != gather_axis;
  std::vector<Value*> inputs = {call[0], call[2]};
  if (call.optional(3) != nullptr) inputs.push_back(call[3]);
  if (gathers_first) std::ranges::transform(inputs, inputs.begin(), gather);
  if (axis > gather_axis) axis += known_rank(call[1]) - 1;
  if (call[0]->type.dtype == DType::UInt8) {
    require(gather_axis == 0, "packed values are gathered only along the first axis");
    const std::int64_t bits = call.integer("bits", 4);
    inputs[0] = unpack(call, inputs[0], bits);
    if (inputs.size() == 2) {
      Value* middle = builder.scalar(1 << (bits - 1), DType::UInt8);
      inputs.push_back(call.add("Expand", {middle, call.add("Shape", {inputs[1]})}));
    } else {
      inputs[2] = call.add("Slice", {unpack(call, inputs[2], bits), builder.integers({0}),
                                     call.extent(inputs[1], -1), builder.integers({-1})});
    }
  }
  Value* y = call.add("DequantizeLinear", inputs,
                      {{"axis", axis}, {"block_size", call.integer("block_size", 128)}});
  return {gathers_first ? y : gather(y)};
}

}  // namespace

void add_microsoft_block_lowerings(LoweringTable& table) {
  table["com.microsoft::MatMulNBits"] = lower_matmul_n_bits;
  table["com.microsoft::MatMulBnb4"] = lower_matmul_bnb4;
  table["com.microsoft::GatherBlockQuantized"] = lower_gather_block_quantized;
}

}  // namespace minirt
