// ONNX Runtime's operators for weights that are quantized in blocks. Constant ones keep their
// format; any others are spelled out.

#include "optimizer/lowerings/microsoft/microsoft_blocks.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "core/dtype.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/products/weights.h"
#include "optimizer/lowerings/microsoft/microsoft.h"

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

/// A row of bytes for each output, which holds at least `count` codes of the format.
StoredArray packed_rows(const Value* bytes, const Weights& weights, std::int64_t count) {
  const Tensor& tensor = bytes->constant();
  const std::int64_t stride = tensor.size() / weights.outputs() * (8 / weights.format->bits());
  require(tensor.dtype() == DType::UInt8, "packed values must be an array of uint8");
  require(tensor.size() % weights.outputs() == 0 && stride >= count,
          "'{}' has {} bytes, which are not {} rows of {} codes", bytes->label(), tensor.size(),
          weights.outputs(), count);
  return {tensor, weights.format->code_type, stride, 1};
}

StoredArray block_parameters(const Tensor& tensor, const Weights& weights) {
  require(is_floating(tensor.dtype()) && dtype_bits(tensor.dtype()) <= 32 &&
              tensor.size() % weights.blocks() == 0 &&
              tensor.size() / weights.blocks() == weights.outputs(),
          "{} outputs of {} blocks each cannot have {} parameters of {}", weights.outputs(),
          weights.blocks(), tensor.size(), tensor.dtype());
  return {tensor, tensor.dtype(), weights.blocks(), 1};
}

Value* multiply_by_rows(const ContribCall& call, Value* weights) {
  const DType dtype = call[0]->type.dtype;
  if (dtype == DType::Undefined) throw NotKnown{};
  require(dtype == weights->type.dtype, "the input is {}, but the scales are {}", dtype,
          weights->type.dtype);
  return call.add(std::string(kFusedMatMulOp), {call[0], weights}, {{"transB", 1}});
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
  if (call.optional(4) == nullptr && are_constants({call[1], call[2], call.optional(3)})) {
    Weights weights = unsigned_blocks(call[1], call[2], call.optional(3), {n, k}, bits, block);
    weights.allows_rounded_input = call.integer("accuracy_level", 0) == kInt8Level;
    Value* product = multiply_by_rows(call, add_weights(builder, weights, call[2]->type.dtype));
    return {call.plus(product, call.optional(5))};
  }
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
  return {call.plus(multiply_by_rows(call, weights), call.optional(5))};
}

/// The blocks of bitsandbytes run on from one row into the next, and a byte has its first code in
/// its high half.
Weights bnb4_weights(const WeightFormat& format, const Tensor& bytes, const Tensor& maxima,
                     const Extents& shape, std::int64_t block) {
  const std::int64_t count = element_count(shape);
  require(bytes.dtype() == DType::UInt8 && bytes.size() >= divide_up(count, 2) &&
              maxima.size() >= divide_up(count, block),
          "there are too few codes or maxima for {} weights", count);
  Tensor codes = bytes.clone();
  for (std::uint8_t& byte : codes.mutable_data<std::uint8_t>()) byte = byte >> 4 | byte << 4;
  Weights weights = Weights::of(format, codes, shape);
  weights.block = std::gcd(block, shape[1]);
  Tensor scales = Tensor::uninitialized(maxima.dtype(), {count / weights.block});
  visit_storage(maxima.dtype(), [&]<typename T>(T) {
    const auto* source = static_cast<const T*>(maxima.raw_data());
    auto* target = static_cast<T*>(scales.mutable_raw_data());
    for (std::int64_t index = 0; index < scales.size(); ++index) {
      target[index] = source[index * weights.block / block];
    }
  });
  weights.scales = block_parameters(scales, weights);
  return weights;
}

std::vector<Value*> lower_matmul_bnb4(Builder& builder, const Node& node) {
  const ContribCall call(builder, node, 3, 1, "K N block_size quant_type transB training_mode");
  call.require_default("transB", 1);
  const std::int64_t kind = node.attributes.integer("quant_type");
  require(kind == 0 || kind == 1, "'quant_type' cannot be {}", kind);
  const WeightFormat& format = *find_weight_format(kind == 0 ? "fp4" : "nf4");
  const Extents shape = {call.count("N"), call.count("K")};
  if (are_constants({call[1], call[2]})) {
    const Weights weights = bnb4_weights(format, call[1]->constant(), call[2]->constant(), shape,
                                         call.count("block_size"));
    return {multiply_by_rows(call, add_weights(builder, weights, call[2]->type.dtype))};
  }
  std::vector<float> pairs;
  for (const float high : format.values) {
    for (const float low : format.values) pairs.insert(pairs.end(), {high, low});
  }
  const auto flat = [&](Value* value) {
    return call.slice(builder.reshape(value, {-1}), 0, 0, shape[0] * shape[1]);
  };
  Value* table = builder.constant(Tensor::copy_of(pairs, {256, 2}).cast(call[0]->type.dtype));
  Value* fractions = call.add("Gather", {table, builder.cast(call[1], DType::Int32)});
  Value* maxima = call.add(
      "Expand", {builder.reshape(call[2], {-1, 1}), builder.integers({call.count("block_size")})});
  Value* weights = builder.reshape(call.add("Mul", {flat(fractions), flat(maxima)}), shape);
  return {multiply_by_rows(call, weights)};
}

/// For a constant matrix whose blocks lie along its rows.
std::optional<Weights> block_quantized_table(const ContribCall& call) {
  const std::int64_t block = call.integer("block_size", 128);
  std::optional<Weights> table = held_weights(call[0], false);
  if (!table || table->shape.size() != 2 || block <= 0 || !call[2]->is_constant()) return {};
  const Value* zeros = call.optional(3);
  if (call[0]->type.dtype == DType::UInt8) {
    const std::int64_t bits = call.integer("bits", 4);
    if (!are_constants({zeros}) || (bits != 2 && bits != 4 && bits != 8)) return {};
    return unsigned_blocks(call[0], call[2], zeros, {table->outputs(), table->inputs() * 8 / bits},
                           bits, block);
  }
  if (!table->format->is_integer()) return {};
  table->block = std::min(block, table->inputs());
  table->scales = block_parameters(call[2]->constant(), *table);
  if (zeros == nullptr) return table;
  const std::optional<Weights> points = held_weights(zeros, false);
  if (!points || points->shape != Extents{table->outputs(), table->blocks()}) return {};
  table->zeros = points->codes;
  return table;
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
  if (const auto table =
          gather_axis == 0 && axis == 1 ? block_quantized_table(call) : std::nullopt) {
    const DType index_type = call[1]->type.dtype;
    require(index_type == DType::Int32 || index_type == DType::Int64, "indices cannot be {}",
            index_type);
    return {call.add(std::string(kEmbeddingOp),
                     {add_weights(builder, *table, call[2]->type.dtype), call[1]})};
  }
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

bool are_constants(std::initializer_list<const Value*> values) {
  return std::ranges::all_of(
      values, [](const Value* value) { return value == nullptr || value->is_constant(); });
}

Weights unsigned_blocks(const Value* codes, const Value* scales, const Value* zeros, Extents shape,
                        std::int64_t bits, std::int64_t block) {
  const WeightFormat* format = find_weight_format(minirt::format("uint{}", bits));
  if (format == nullptr) fail(ErrorKind::Unsupported, "{} bits are not supported", bits);
  Weights weights = {.format = format, .shape = std::move(shape), .codes = {}};
  weights.block = std::min(block, weights.inputs());
  weights.codes = packed_rows(codes, weights, weights.inputs());
  weights.scales = block_parameters(scales->constant(), weights);
  if (zeros == nullptr) {
    weights.zeros = {Tensor::scalar<std::uint8_t>(1 << (bits - 1)), DType::UInt8};
  } else {
    weights.zeros = is_floating(zeros->type.dtype) ? block_parameters(zeros->constant(), weights)
                                                   : packed_rows(zeros, weights, weights.blocks());
  }
  return weights;
}

void add_microsoft_block_lowerings(LoweringTable& table) {
  table["com.microsoft::MatMulNBits"] = lower_matmul_n_bits;
  table["com.microsoft::MatMulBnb4"] = lower_matmul_bnb4;
  table["com.microsoft::GatherBlockQuantized"] = lower_gather_block_quantized;
}

}  // namespace minirt
