#include "graph/onnx/versions.h"

#include <array>

#include "graph/shape_context.h"

namespace minirt {
namespace {

using Form = MovedAttribute::Form;

Value* as_input(const MovedAttribute& moved, const NodeDraft& draft, Builder& builder) {
  const Attributes& attributes = draft.attributes;
  switch (moved.form) {
    case Form::Int64s:
      if (draft.op == "TopK") return builder.integers({attributes.integer(moved.attribute)});
      return builder.integers(attributes.integers(moved.attribute));
    case Form::Int64: return builder.constant(Tensor::scalar(attributes.integer(moved.attribute)));
    case Form::Float: return builder.constant(Tensor::scalar(attributes.real(moved.attribute)));
    case Form::Floats: {
      const auto& values = attributes.get<std::vector<float>>(moved.attribute);
      return builder.constant(Tensor::copy_of(values, {std::ssize(values)}));
    }
    default: {
      const DType dtype = draft.inputs[0]->type.dtype;
      return builder.scalar(attributes.real(moved.attribute),
                            dtype == DType{} ? DType::Float32 : dtype);
    }
  }
}

std::int64_t known_rank(const Value* value) {
  if (value->type.shape) return std::ssize(*value->type.shape);
  fail(ErrorKind::Unsupported, "before opset 7, broadcasting needs inputs of a known rank");
}

/// Before opset 7, the second input was aligned with the first at an axis, not at the end.
void align_second_input(NodeDraft& draft, std::int64_t axis, Builder& builder) {
  const std::int64_t rank = known_rank(draft.inputs[0]);
  Extents trailing;
  const auto start = static_cast<std::int64_t>(normalize_axis(axis, rank));
  for (std::int64_t next = known_rank(draft.inputs[1]); start + next < rank; ++next) {
    trailing.push_back(next);
  }
  draft.inputs[1] = builder.unsqueeze(draft.inputs[1], trailing);
}

/// Before opset 13, Softmax and its kin spanned all axes from `axis` on.
void flatten_softmax(NodeDraft& draft, Builder& builder) {
  Value* x = draft.inputs[0];
  const std::int64_t axis = draft.attributes.integer("axis");
  if (axis == -1 || (x->type.shape && axis == std::ssize(*x->type.shape) - 1)) return;
  Value* rows = builder.add("Flatten", {x}, {{"axis", axis}});
  Value* result = builder.add(draft.op, {rows}, {{"axis", 1}});
  draft = {"Reshape", draft.opset, {result, builder.add("Shape", {x})}, {}, 1};
  // Without allowzero, which an export needs opset 14 for, only an empty batch would stay as it is.
  const auto has_elements = [](const Dim& dim) { return dim.is_constant() && dim.value() > 0; };
  const Dims shape = x->type.shape.value_or(Dims{});
  if (shape.empty() || normalize_axis(axis, shape.size()) == 0 ||
      !std::all_of(shape.begin() + 1, shape.end(), has_elements)) {
    draft.attributes.set("allowzero", std::int64_t{1});
  }
}

/// Before opset 28, the reductions that take a logarithm took integers too.
void reduce_as_floats(NodeDraft& draft, Builder& builder) {
  const DType dtype = draft.inputs[0]->type.dtype;
  if (!is_integer(dtype)) return;
  draft.inputs[0] = builder.cast(draft.inputs[0], DType::Float64);
  Value* result = builder.add(draft.op, draft.inputs, draft.attributes);
  draft = {"Cast", draft.opset, {result}, {{"to", static_cast<std::int64_t>(dtype)}}, 1};
}

/// In opset 8, all of a Scan's inputs had a batch axis in front, over which this puts another Scan.
void scan_over_batch(NodeDraft& draft, const Builder& builder) {
  if (draft.inputs[0] != nullptr) fail(ErrorKind::Unsupported, "sequence_lens is not supported");
  draft.inputs.erase(draft.inputs.begin());
  Attributes attributes = draft.attributes;
  if (attributes.has("directions")) {
    attributes.set("scan_input_directions", draft.attributes.integers("directions"));
    attributes.erase("directions");
  }
  auto body = std::make_shared<Graph>(builder.graph().history());
  for (const Value* input : draft.inputs)
    body->add_input(ValueType{input->type.dtype}.to_info({}), {});
  while (body->capture_count() < attributes.graph("body").capture_count())
    body->add_capture({}, {});
  for (Value* output :
       Builder(*body).add_with_outputs("Scan", body->inputs(), attributes, draft.output_count)) {
    body->add_output(output, ValueType{output->type.dtype}.to_info({}));
  }
  draft.attributes = {{"body", body}, {"num_scan_inputs", std::ssize(draft.inputs)}};
}

/// In opset 10, Resize took only scales. Its nearest pixel was the next one along an axis that
/// shrank, and else the one before, so it takes two nodes unless it is known to do only one.
void upgrade_resize(NodeDraft& draft, Builder& builder) {
  Value* scales = draft.inputs[1];
  const bool is_nearest = draft.attributes.text("mode") == "nearest";
  bool may_shrink = is_nearest && !scales->is_constant();
  bool may_grow = may_shrink;
  if (is_nearest && scales->is_constant()) {
    const Tensor numbers = scales->constant().cast(DType::Float32);
    for (const float scale : numbers.data<float>()) {
      may_shrink |= scale < 1;
      may_grow |= scale > 1;
    }
  }
  Value* no_region = builder.constant(Tensor::zeros(DType::Float32, {0}));
  draft.inputs = {draft.inputs[0], no_region, scales};
  draft.attributes.set("coordinate_transformation_mode", "asymmetric");
  draft.attributes.set("nearest_mode", may_shrink ? "ceil" : "floor");
  if (!may_shrink || !may_grow) return;
  Value* one = builder.scalar(1, DType::Float32);
  draft.inputs[2] = builder.add("Min", {scales, one});
  draft.inputs[0] = builder.add("Resize", draft.inputs, draft.attributes);
  draft.inputs[2] = builder.add("Max", {scales, one});
  draft.attributes.set("nearest_mode", "floor");
}

}  // namespace

std::span<const MovedAttribute> moved_attributes() {
  static constexpr auto kMoved = std::to_array<MovedAttribute>({
      {"Clip", "min", 1, 11, Form::LikeFirstInput},
      {"Clip", "max", 2, 11, Form::LikeFirstInput},
      {"DFT", "axis", 2, 20, Form::Int64},
      {"Dropout", "ratio", 1, 12, Form::Float},
      {"Pad", "pads", 1, 11},
      {"Pad", "value", 2, 11, Form::LikeFirstInput},
      {"ReduceL1", "axes", 1, 18},
      {"ReduceL2", "axes", 1, 18},
      {"ReduceLogSum", "axes", 1, 18},
      {"ReduceLogSumExp", "axes", 1, 18},
      {"ReduceMax", "axes", 1, 18},
      {"ReduceMean", "axes", 1, 18},
      {"ReduceMin", "axes", 1, 18},
      {"ReduceProd", "axes", 1, 18},
      {"ReduceSum", "axes", 1, 13},
      {"ReduceSumSquare", "axes", 1, 18},
      {"Reshape", "shape", 1, 5},
      {"Slice", "starts", 1, 10},
      {"Slice", "ends", 2, 10},
      {"Slice", "axes", 3, 10},
      {"Split", "split", 1, 13},
      {"Squeeze", "axes", 1, 13},
      {"TopK", "k", 1, 10},
      {"Unsqueeze", "axes", 1, 13},
      {"Upsample", "scales", 1, 9, Form::Floats},
  });
  return kMoved;
}

void upgrade(NodeDraft& draft, const Attributes& defaults, Builder& builder) {
  Attributes& attributes = draft.attributes;
  const std::string op = draft.op;
  const int opset = draft.opset;
  // Clip's default bounds only stood for having none.
  if (op != "Clip") attributes.add_defaults(defaults);

  for (const MovedAttribute& moved : moved_attributes()) {
    if (opset >= moved.opset || moved.op != op || !attributes.has(moved.attribute)) continue;
    Value* input = as_input(moved, draft, builder);
    draft.inputs.resize(std::max(draft.inputs.size(), moved.input + 1));
    draft.inputs[moved.input] = input;
    attributes.erase(moved.attribute);
  }
  if (opset < 7) {
    if (attributes.flag("broadcast") && attributes.has("axis")) {
      align_second_input(draft, attributes.integer("axis"), builder);
    }
    if (attributes.has("broadcast")) attributes.erase("axis");
    if (op == "PRelu" && known_rank(draft.inputs[0]) > 2 && known_rank(draft.inputs[1]) == 1) {
      align_second_input(draft, 1, builder);
    }
    if (op == "Concat") attributes.add_defaults({{"axis", 1}});
    if (op == "Tile" && opset < 6) fail(ErrorKind::Unsupported, "Tile needs opset 6 or later");
    for (const char* obsolete : {"broadcast", "consumed_inputs", "is_test", "output_sequence"}) {
      attributes.erase(obsolete);
    }
  }
  if (op == "Scan" && opset < 9) scan_over_batch(draft, builder);
  if (op == "BatchNormalization" && opset < 14) {
    if (draft.output_count > 1) fail(ErrorKind::Unsupported, "training needs opset 14 or later");
    attributes.erase("spatial");  // The parameters' shapes tell, and are checked.
  }
  if (op == "Resize" && opset < 11) upgrade_resize(draft, builder);
  if (op == "RoiAlign" && opset < 16) {
    attributes.set("coordinate_transformation_mode", "output_half_pixel");
  }
  if (op == "GridSample" && opset < 20 && attributes.text("mode").starts_with("bi")) {
    attributes.set("mode", attributes.text("mode").substr(2));
  }
  if (opset < 28 && op.starts_with("ReduceLogSum")) reduce_as_floats(draft, builder);
  if (opset < 13 && (op == "Softmax" || op == "LogSoftmax" || op == "Hardmax")) {
    flatten_softmax(draft, builder);
  }
}

}  // namespace minirt
