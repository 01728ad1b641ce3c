#include "graph/ops/elementwise.h"

#include <algorithm>

#include "core/dtype.h"
#include "graph/operator.h"

namespace minirt {
namespace {

const std::map<std::string_view, const MapOpInfo*>& map_ops_by_name() {
  static const auto by_name = [] {
    std::map<std::string_view, const MapOpInfo*> ops;
    for (const MapOpInfo& info : map_ops()) ops[info.name] = &info;
    // These are picked by an attribute of another operator.
    for (const char* variant : {"GeluTanh", "FMod", "ShiftLeft", "ShiftRight"}) ops.erase(variant);
    ops["BitShift"] = &map_op_info(MapOp::ShiftLeft);
    ops["Sum"] = &map_op_info(MapOp::Add);
    return ops;
  }();
  return by_name;
}

const MapOpInfo* find_map_op(std::string_view name) {
  const auto found = map_ops_by_name().find(name);
  return found != map_ops_by_name().end() ? found->second : nullptr;
}

/// The operation that a node's attributes select.
MapOp select_variant(const Node& node, MapOp op) {
  const Attributes& attributes = node.attributes;
  if (op == MapOp::Mod && attributes.flag("fmod")) return MapOp::FMod;
  if (op == MapOp::Clip && node.input(1) == nullptr) return MapOp::Min;
  if (op == MapOp::Clip && node.input(2) == nullptr) return MapOp::Max;
  if (op == MapOp::Gelu) {
    return attributes.choice("approximate", {"none", "tanh"}) == 0 ? op : MapOp::GeluTanh;
  }
  if (op == MapOp::ShiftLeft) {
    return attributes.choice("direction", {"LEFT", "RIGHT"}) == 0 ? op : MapOp::ShiftRight;
  }
  return op;
}

float parameter(const Attributes& attributes, std::string_view name) {
  if (name.empty()) return 0;
  const auto* whole = std::get_if<std::int64_t>(attributes.find(name));
  return whole != nullptr ? static_cast<float>(*whole) : attributes.real(name);
}

void broadcast_rule(ShapeContext& context) {
  Dims shape = context.shape(0);
  for (std::size_t index = 1; index < context.input_count(); ++index) {
    if (context.has_input(index)) shape = broadcast_shapes(shape, context.shape(index));
  }
  context.set_shape(0, std::move(shape));
}

/// For operators whose other inputs may not enlarge the first.
void first_shape_rule(ShapeContext& context) {
  same_shape(context);
  for (std::size_t index = 1; index < context.input_count(); ++index) {
    require_broadcasts_to(context, index, context.shape(0));
  }
}

void clip_rule(ShapeContext& context) {
  same_shape(context);
  for (const std::size_t bound : {1, 2}) {
    require(!context.has_input(bound) || context.length(bound) == 1, "a bound must be a scalar");
  }
}

void cast_rule(ShapeContext& context) {
  context.set_dtype(0, context.attributes().dtype("to"));
  same_shape(context);
}

void bit_cast_rule(ShapeContext& context) {
  const DType target = context.attributes().dtype("to");
  const DType source = context.dtype(0);
  const bool fits = source == DType::Undefined || dtype_bits(source) == dtype_bits(target);
  require(fits && target != DType::String, "{} cannot be read as {}", source, target);
  cast_rule(context);
}

void map_rule(ShapeContext& context) {
  context.set_dtype(0, context.attributes().get<MapProgram>("program").result_type());
  broadcast_rule(context);
}

/// Whether left >= right, if that is the same for every value of the symbols.
bool decide_at_least(const Dim& left, const Dim& right) {
  if (left.is_at_least(right)) return true;
  if (right.is_at_least(left + 1)) return false;
  throw NotKnown{};
}

bool decide_equal(const Dim& left, const Dim& right) {
  if (left == right) return true;
  if (left.is_at_least(right + 1) || right.is_at_least(left + 1)) return false;
  throw NotKnown{};
}

Dim symbolic_quotient(const Dim& left, const Dim& right) {
  if (!right.is_constant() || right.value() <= 0) throw NotKnown{};
  if (left.is_at_least(0)) return floor_divide(left, right.value());
  if (const auto quotient = divide_exactly(left, right)) return *quotient;
  throw NotKnown{};
}

Dim apply_symbolically(MapOp op, const Dims& x) {
  switch (op) {
    case MapOp::Neg: return 0 - x[0];
    case MapOp::Abs: return max(x[0], 0 - x[0]);
    case MapOp::Not: return 1 - x[0];
    case MapOp::Add: return x[0] + x[1];
    case MapOp::Sub: return x[0] - x[1];
    case MapOp::And:
    case MapOp::Mul: return x[0] * x[1];
    case MapOp::Div: return symbolic_quotient(x[0], x[1]);
    case MapOp::Mod: return x[0] - symbolic_quotient(x[0], x[1]) * x[1];
    case MapOp::Min: return min(x[0], x[1]);
    case MapOp::Or:
    case MapOp::Max: return max(x[0], x[1]);
    case MapOp::Equal: return decide_equal(x[0], x[1]);
    case MapOp::Less: return !decide_at_least(x[0], x[1]);
    case MapOp::Greater: return !decide_at_least(x[1], x[0]);
    case MapOp::LessOrEqual: return decide_at_least(x[1], x[0]);
    case MapOp::GreaterOrEqual: return decide_at_least(x[0], x[1]);
    case MapOp::Where: return decide_equal(x[0], 0) ? x[2] : x[1];
    default: throw NotKnown{};
  }
}

/// Symbols are taken to fit in int32 where a model casts them to it; constants must.
Dims require_fit(Dims contents, DType dtype) {
  for (const Dim& element : contents) {
    const bool wraps = element.is_constant() && !std::in_range<std::int32_t>(element.value());
    if (dtype == DType::Int32 && wraps) throw NotKnown{};
  }
  return contents;
}

Dims elementwise_contents(const ShapeContext& context) {
  const MapOpInfo& info = *find_map_op(context.node().op);
  if (std::cmp_not_equal(context.input_count(), info.operand_count)) throw NotKnown{};
  const ValueType& output = context.outputs().front();
  std::vector<Dims> operands;
  for (std::size_t index = 0; index < context.input_count(); ++index) {
    const bool is_simple = context.length(index) == 1 || context.shape(index) == output.shape;
    if (!is_simple || context.dtype(index) == DType::UInt64) throw NotKnown{};
    operands.push_back(context.contents(index));
  }
  Dims result(product(*output.shape).value());
  for (std::size_t element = 0; element < result.size(); ++element) {
    Dims arguments;
    for (const Dims& operand : operands) arguments.push_back(operand[element % operand.size()]);
    result[element] = apply_symbolically(info.op, arguments);
  }
  return require_fit(std::move(result), output.dtype);
}

Dims cast_contents(const ShapeContext& context) {
  const DType target = context.outputs().front().dtype;
  Dims contents = context.contents(0);
  if (target == DType::Bool) {
    for (Dim& element : contents) element = !decide_equal(element, 0);
  }
  return require_fit(std::move(contents), target);
}

}  // namespace

std::vector<std::string_view> elementwise_operators() {
  std::vector<std::string_view> names = {kMapOp};
  for (const auto& [name, info] : map_ops_by_name()) names.push_back(name);
  return names;
}

bool is_elementwise(const Node& node) {
  return node.op == kMapOp || find_map_op(node.op) != nullptr;
}

std::optional<MapProgram> elementwise_program(const Node& node, std::vector<DType> input_types) {
  if (node.op == kMapOp) return node.attributes.get<MapProgram>("program");
  const MapOpInfo* info = find_map_op(node.op);
  const bool takes_strings = node.op == "Equal" || node.op == "Where";
  const auto is_unusable = [&](DType type) {
    return type == DType{} || (type == DType::String && !takes_strings);
  };
  const std::size_t count = input_types.size();
  if (info == nullptr || count > MapProgram::kMaxInputs) return {};
  if (std::ranges::any_of(input_types, is_unusable)) return {};

  const MapOp op = select_variant(node, info->op);
  DType type = info->returns_bool ? DType::Bool : input_types[op == MapOp::Where ? 1 : 0];
  if (op == MapOp::Cast) {
    type = node.attributes.dtype("to");
    // A program has no room for the modes of the 8-bit floats.
    if (type == DType::String || (is_floating(type) && dtype_bits(type) <= 8)) return {};
  }
  MapProgram program{std::move(input_types), {}};
  if (map_op_info(op).operand_count != 2) {
    const float alpha = parameter(node.attributes, info->alpha);
    MapInstruction instruction{op, type, {}, alpha, parameter(node.attributes, info->beta)};
    if (count == 3) instruction.operands = {0, 1, 2};
    program.instructions.push_back(instruction);
    return program;
  }
  // Sum, Min and Max take any number of inputs, and round only their result.
  std::size_t total = 0;
  for (std::size_t next = 1; next < count; ++next) {
    program.instructions.push_back(
        {op,
         next + 1 < count ? compute_type(type) : type,
         {static_cast<std::uint8_t>(total), static_cast<std::uint8_t>(next)}});
    total = count + next - 1;
  }
  if (count == 1) program.instructions.push_back({MapOp::Cast, type});
  return program;
}

CastMode cast_mode(const Attributes& attributes) {
  const std::size_t rounding = attributes.choice("round_mode", {"up", "down", "nearest"});
  return {attributes.flag("saturate"), static_cast<CastMode::PowerOfTwo>(rounding)};
}

void define_elementwise_operators(OperatorTable& table) {
  for (const std::string_view op : elementwise_operators()) {
    table[std::string(op)] = {broadcast_rule, {}, elementwise_contents};
  }
  table["PRelu"] = {first_shape_rule};
  table["Clip"] = {clip_rule};
  table["Cast"] = {cast_rule, {}, cast_contents};
  table["BitCast"] = {bit_cast_rule};
  table[std::string(kMapOp)] = {map_rule};
}

}  // namespace minirt
