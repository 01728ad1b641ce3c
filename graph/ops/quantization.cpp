// Linear quantization, and products of quantized values.

#include "graph/ops/quantization.h"

#include <cmath>

#include "core/dtype.h"

namespace minirt {
namespace {

void check_parameters(const ShapeContext& context) {
  const Dims& scale = context.shape(1);
  if (context.has_input(2) && !may_equal(context.shape(2), scale)) {
    require(may_equal(product(scale), 1) && may_equal(product(context.shape(2)), 1),
            "the zero point must have the shape of the scale");
  }
  const std::optional<std::size_t> axis = quantization_axis(context);
  if (!axis) return;
  Dims expected = context.shape(0);
  if (const std::int64_t block = context.attributes().integer("block_size"); block > 0) {
    expected[*axis] = ceil_divide(expected[*axis], block);
  } else {
    expected = {expected[*axis]};
  }
  require(may_equal(scale, expected), "the scale has the shape {}, but {} is needed",
          dims_text(scale), dims_text(expected));
}

DType output_dtype_or(const Attributes& attributes, DType fallback) {
  return attributes.flag("output_dtype") ? attributes.dtype("output_dtype") : fallback;
}

void quantize_rule(ShapeContext& context) {
  const bool has_zero = context.has_input(2);
  const DType dtype =
      output_dtype_or(context.attributes(), has_zero ? context.dtype(2) : DType::UInt8);
  context.set_dtype(0, dtype);
  require(!has_zero || context.dtype(2) == dtype || context.dtype(2) == DType::Undefined,
          "output_dtype is not the zero point's type");
  require(dtype == DType::Undefined || dtype_bits(dtype) <= (is_integer(dtype) ? 16 : 8),
          "nothing can be quantized to {}", dtype);
  require(dtype != DType::Bool, "nothing can be quantized to bool");
  same_shape(context);
  check_parameters(context);
}

void dequantize_rule(ShapeContext& context) {
  const DType dtype = output_dtype_or(context.attributes(), context.dtype(1));
  context.set_dtype(0, dtype);
  require(dtype == DType::Undefined || (is_floating(dtype) && dtype_bits(dtype) >= 16),
          "nothing can be dequantized to {}", dtype);
  same_shape(context);
  check_parameters(context);
}

void integer_product_rule(ShapeContext& context) {
  const auto* epilogue = std::get_if<MapProgram>(context.attributes().find("epilogue"));
  context.set_dtype(
      0, epilogue != nullptr ? epilogue->result_type() : context.attributes().dtype("to"));
  find_operator(context.node().op == kIntegerConvOp ? "Conv" : "MatMul")->shape_rule(context);
}

}  // namespace

std::pair<double, double> integer_range(DType dtype) {
  const double count = std::ldexp(1, dtype_bits(dtype));
  return is_signed(dtype) ? std::pair(-count / 2, count / 2 - 1) : std::pair(0.0, count - 1);
}

std::optional<std::size_t> quantization_axis(const ShapeContext& context) {
  require(context.attributes().integer("block_size") >= 0, "block_size is negative");
  if (context.length(1) == 1) return {};
  return context.axis();
}

QuantizationProgram quantization_program(const ShapeContext& context, DType result) {
  constexpr DType kFloat = DType::Float32;
  const bool quantizes = context.node().op == "QuantizeLinear";
  const bool has_zero = context.has_input(2);
  MapProgram program{{context.dtype(0), kFloat}, {}};
  if (has_zero) program.input_types.push_back(kFloat);
  std::vector<Tensor> bounds;
  if (quantizes && is_integer(result)) {
    const auto [low, high] = integer_range(result);
    bounds = {Tensor::scalar(static_cast<float>(low)), Tensor::scalar(static_cast<float>(high))};
    program.input_types.insert(program.input_types.end(), 2, kFloat);
  }
  const auto inputs = static_cast<std::uint8_t>(program.input_types.size());
  const auto emit = [&](MapOp op, DType type, std::array<std::uint8_t, 3> operands) {
    program.instructions.push_back({op, type, operands});
    return static_cast<std::uint8_t>(inputs + program.instructions.size() - 1);
  };
  constexpr std::uint8_t kScale = 1;
  constexpr std::uint8_t kZero = 2;
  std::uint8_t x = emit(MapOp::Cast, kFloat, {0});
  if (!quantizes) {
    if (has_zero) x = emit(MapOp::Sub, kFloat, {x, kZero});
    emit(MapOp::Mul, result, {x, kScale});
    return {std::move(program), {}};
  }
  if (context.attributes().flag("precision")) {
    const DType precision = context.attributes().dtype("precision");
    require(is_floating(precision) && dtype_bits(precision) >= 16, "the precision cannot be {}",
            precision);
    x = emit(MapOp::Cast, precision, {x});
    x = emit(MapOp::Div, precision, {x, emit(MapOp::Cast, precision, {kScale})});
    x = emit(MapOp::Cast, kFloat, {emit(MapOp::Cast, precision, {x})});
  } else {
    x = emit(MapOp::Div, kFloat, {x, kScale});
  }
  if (is_integer(result)) x = emit(MapOp::Round, kFloat, {x});
  if (has_zero) x = emit(MapOp::Add, kFloat, {x, kZero});
  if (is_integer(result)) {
    const std::uint8_t low = inputs - 2;
    const std::uint8_t high = inputs - 1;
    emit(MapOp::Cast, result, {emit(MapOp::Clip, kFloat, {x, low, high})});
  }
  return {std::move(program), std::move(bounds)};
}

void define_quantization_operators(OperatorTable& table) {
  table["QuantizeLinear"] = {quantize_rule};
  table["DequantizeLinear"] = {dequantize_rule};
  table[std::string(kIntegerMatMulOp)] =
      table[std::string(kIntegerConvOp)] = {integer_product_rule};
}

}  // namespace minirt
