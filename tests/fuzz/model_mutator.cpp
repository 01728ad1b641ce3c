// Mutates a model as a graph: operators, attributes, edges, tensors and subgraphs.

#include <algorithm>
#include <array>

#include "core/dtype.h"
#include "graph/shape_context.h"
#include "tests/fuzz/random.h"

namespace minirt::fuzz {
namespace {

using onnx::AttributeProto;
using onnx::GraphProto;
using onnx::NodeProto;
using onnx::OpSchema;
using onnx::TensorProto;

std::vector<std::string> all_operators() {
  std::set<std::string> names;
#define MINIRT_SCHEMA(family, version, name) \
  names.insert(qualified_op(#family == std::string("Onnx") ? "" : "ai.onnx.ml", #name));
#include <onnx_schemas.inc>
#undef MINIRT_SCHEMA
  return {names.begin(), names.end()};
}

/// Values that an attribute of this name may take.
std::vector<const char*> words_for(const std::string& attribute) {
  static const std::map<std::string, std::vector<const char*>> words = {
      {"activations", {"Relu", "Tanh", "Affine", "LeakyRelu", "ScaledTanh", "Elu", "Softplus"}},
      {"aggregate_function", {"AVERAGE", "SUM", "MIN", "MAX"}},
      {"approximate", {"none", "tanh"}},
      {"auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}},
      {"case_change_action", {"LOWER", "UPPER", "NONE"}},
      {"coordinate_transformation_mode",
       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
        "tf_crop_and_resize", "output_half_pixel"}},
      {"direction", {"forward", "reverse", "bidirectional", "LEFT", "RIGHT"}},
      {"equation", {"ij,jk", "ii->i", "...ij,...jk->...ik", "i...->", "ij,ij,j->ji", "->", "iij"}},
      {"keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}},
      {"kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}},
      {"mode",
       {"constant", "reflect", "edge", "wrap", "nearest", "linear", "cubic", "DCR", "CRD", "avg",
        "max", "TF", "IDF", "TFIDF", "circular"}},
      {"nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}},
      {"nodes_modes", {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_EQ", "BRANCH_NEQ", "LEAF"}},
      {"norm", {"MAX", "L1", "L2"}},
      {"padding_mode", {"zeros", "border", "reflection"}},
      {"post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}},
      {"reduction", {"none", "add", "mul", "max", "min", "sum", "mean"}},
      {"round_mode", {"up", "down", "nearest"}}};
  const auto found = words.find(attribute);
  return found != words.end() ? found->second : std::vector<const char*>{};
}

/// The graph, and all that are nested in it.
void collect_graphs(GraphProto& graph, std::vector<GraphProto*>& graphs) {
  graphs.push_back(&graph);
  for (NodeProto& node : *graph.mutable_node()) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) collect_graphs(*attribute.mutable_g(), graphs);
    }
  }
}

/// Calls `visit` on each mention of a value.
template <typename Visit>
void for_each_name(GraphProto& outermost, Visit visit) {
  std::vector<GraphProto*> graphs;
  collect_graphs(outermost, graphs);
  for (GraphProto* graph : graphs) {
    for (auto& value : *graph->mutable_input()) visit(*value.mutable_name());
    for (auto& value : *graph->mutable_output()) visit(*value.mutable_name());
    for (auto& tensor : *graph->mutable_initializer()) visit(*tensor.mutable_name());
    for (NodeProto& node : *graph->mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), visit);
      std::ranges::for_each(*node.mutable_output(), visit);
    }
  }
}

void add_graph(NodeProto& node, const std::string& name, const GraphProto& graph) {
  AttributeProto* attribute = node.add_attribute();
  attribute->set_name(name);
  attribute->set_type(AttributeProto::GRAPH);
  *attribute->mutable_g() = graph;
}

/// A mutation that does not apply throws an Error.
class Mutator : Random {
 public:
  Mutator(onnx::ModelProto& model, std::uint32_t seed) : Random(seed), model_(model) {}

  void mutate_model() {
    // Those that tend to leave the model valid are listed more than once.
    static constexpr std::array kMutations = {&Mutator::change_attribute,
                                              &Mutator::change_attribute,
                                              &Mutator::change_attribute,
                                              &Mutator::add_attribute,
                                              &Mutator::add_attribute,
                                              &Mutator::change_tensor,
                                              &Mutator::change_tensor,
                                              &Mutator::change_tensor,
                                              &Mutator::change_tensor,
                                              &Mutator::resize_tensors,
                                              &Mutator::resize_tensors,
                                              &Mutator::retype_tensors,
                                              &Mutator::feed_tensor,
                                              &Mutator::change_interface,
                                              &Mutator::change_edge,
                                              &Mutator::change_outputs,
                                              &Mutator::change_operator,
                                              &Mutator::add_node,
                                              &Mutator::add_node,
                                              &Mutator::remove_node,
                                              &Mutator::change_settings,
                                              &Mutator::make_huge,
                                              &Mutator::nest};
    int wanted = pick({1, 1, 1, 2, 2, 4});
    for (int tries = 0; wanted > 0 && tries < 20; ++tries) {
      graphs_.clear();
      collect_graphs(*model_.mutable_graph(), graphs_);
      graph_ = pick(graphs_);
      try {
        (this->*pick(kMutations))();
        --wanted;
      } catch (const Error&) {
        continue;
      }
    }
  }

  /// Adds the other model's graph, which reads one of this one's values.
  void append(onnx::ModelProto other) {
    GraphProto& guest = *other.mutable_graph();
    GraphProto& host = *model_.mutable_graph();
    const std::string prefix = new_name();
    for_each_name(guest, [&](std::string& name) { name = name.empty() ? "" : prefix + name; });
    if (guest.node_size() > 0 && guest.node(0).input_size() > 0 && host.output_size() > 0) {
      guest.mutable_node(0)->set_input(0, pick(host.output()).name());
    }
    host.MergeFrom(guest);
    for (const auto& import : other.opset_import()) opset_of(import.domain());
  }

 private:
  template <typename Range>
  auto& any(Range& items) {
    require(!items.empty(), "there is none");
    return pick(items);
  }
  template <typename Field>
  void remove_any(Field& items) {
    require(!items.empty(), "there is none");
    items.erase(items.begin() + below(items.size()));
  }

  NodeProto& any_node() {
    const bool is_in_function = model_.functions_size() > 0 && one_in(2);
    return any(is_in_function ? *pick(*model_.mutable_functions()).mutable_node()
                              : *graph_->mutable_node());
  }
  std::string new_name() { return format("v{}", below(100000)); }
  std::string any_value() {
    std::vector<std::string> names;
    for_each_name(one_in(4) ? *graphs_[0] : *graph_, [&](auto& name) { names.push_back(name); });
    return any(names);
  }

  std::vector<TensorProto*> tensors() {
    std::vector<TensorProto*> all;
    for (GraphProto* graph : graphs_) {
      for (TensorProto& proto : *graph->mutable_initializer()) all.push_back(&proto);
    }
    return all;
  }

  std::string add_tensor(const Tensor& values) {
    TensorProto* proto = graph_->add_initializer();
    proto->set_name(new_name());
    assign(*proto, values);
    return proto->name();
  }

  /// Imports the domain if need be.
  int opset_of(const std::string& domain) {
    for (const auto& import : model_.opset_import()) {
      if (import.domain() == domain) return static_cast<int>(import.version());
    }
    onnx::OperatorSetIdProto* import = model_.add_opset_import();
    import->set_domain(domain);
    import->set_version(domain == "ai.onnx.ml" ? pick({3, 5}) : 1);
    return static_cast<int>(import->version());
  }

  const OpSchema& schema_of(const std::string& op) {
    const OpSchema* schema = find_schema(op, opset_of(split_op(op).first));
    require(schema != nullptr, "it has no schema");
    return *schema;
  }

  const OpSchema& any_schema() {
    static const std::vector<std::string> operators = all_operators();
    return schema_of(pick(operators));
  }

  std::string word(const AttributeProto& attribute, std::string old) {
    const std::vector<const char*> words = words_for(attribute.name());
    if (!one_in(6)) return words.empty() ? text() : pick(words);
    mutate(old);
    return old;
  }

  /// Changes the length, one item or all items.
  template <typename Field, typename Make>
  void mutate_list(Field& items, Make make) {
    if (items.empty()) {
      for (int count = pick({1, 2, 2, 3, 4}); count > 0; --count) *items.Add() = make();
    } else if (one_in(8)) {
      remove_any(items);
    } else if (one_in(8)) {
      *items.Add() = make();
    } else if (one_in(6)) {
      std::fill(items.begin(), items.end(), make());
    } else {
      pick(items) = make();
    }
  }

  void mutate_attribute(AttributeProto& attribute) {
    switch (attribute.type()) {
      case AttributeProto::INT: return attribute.set_i(one_in(8) ? below(27) : integer());
      case AttributeProto::FLOAT: return attribute.set_f(real());
      case AttributeProto::STRING: return attribute.set_s(word(attribute, attribute.s()));
      case AttributeProto::INTS:
        return mutate_list(*attribute.mutable_ints(), [&] { return integer(); });
      case AttributeProto::FLOATS:
        return mutate_list(*attribute.mutable_floats(), [&] { return real(); });
      case AttributeProto::STRINGS:
        return mutate_list(*attribute.mutable_strings(), [&] { return word(attribute, ""); });
      case AttributeProto::TENSOR:
        if (attribute.has_t()) return mutate(*attribute.mutable_t());
        return assign(*attribute.mutable_t(), tensor(dtype(), {1}));
      case AttributeProto::SPARSE_TENSOR: return make_sparse(*attribute.mutable_sparse_tensor());
      case AttributeProto::TYPE_PROTO: return export_type(any_type(), *attribute.mutable_tp());
      case AttributeProto::GRAPH: {
        GraphProto body = *graph_;
        return body.Swap(attribute.mutable_g());
      }
      default: return;
    }
  }

  void make_sparse(onnx::SparseTensorProto& sparse) {
    const Shape dims = similar(shape());
    const std::int64_t count = extent();
    sparse.mutable_dims()->Assign(dims.begin(), dims.end());
    assign(*sparse.mutable_values(), tensor(dtype(), {count}));
    const Shape indices = one_in(2) ? Shape{count} : Shape{count, std::ssize(dims)};
    assign(*sparse.mutable_indices(), tensor(DType::Int64, indices));
  }

  ValueInfo any_type() {
    ValueInfo info;
    info.dtype = one_in(8) ? DType::Undefined : dtype();
    info.is_sequence = one_in(6);
    info.is_optional = one_in(6);
    if (one_in(4)) return info;
    info.shape.emplace(below(5));
    for (Dimension& dimension : *info.shape) {
      if (one_in(2)) dimension.extent = one_in(4) ? integer() : extent();
      if (!dimension.extent) dimension.name = pick({"n", "m", ""});
    }
    return info;
  }

  void set_attribute(NodeProto& node, const OpSchema::Attribute& formal) {
    auto& attributes = *node.mutable_attribute();
    const auto found = std::ranges::find(attributes, formal.name, &AttributeProto::name);
    AttributeProto& attribute = found != attributes.end() ? *found : *attributes.Add();
    attribute.set_name(formal.name);
    attribute.set_type(formal.type);
    mutate_attribute(attribute);
  }

  /// A tensor of a type that the operator takes there, often shaped like `like` or like a list.
  std::string add_operand(const OpSchema& schema, std::size_t index, const Shape& like) {
    require(!schema.inputs().empty(), "it takes no inputs");
    const auto& types = schema.inputs()[std::min(index, schema.inputs().size() - 1)].GetTypes();
    const auto allows = [&](const char* name) {
      return std::ranges::any_of(types, [&](const std::string* type) { return *type == name; });
    };
    DType type = pick({DType::UInt8, DType::Int32});
    if (allows("tensor(string)")) type = DType::String;
    if (allows("tensor(bool)")) type = DType::Bool;
    if (allows("tensor(int64)")) type = DType::Int64;
    if (allows("tensor(float)")) type = DType::Float32;
    if (index == 0 || (type == DType::Float32 && one_in(2))) return add_tensor(tensor(type, like));
    return add_tensor(tensor(type, pick<Shape>({{}, {1}, {extent()}, {std::ssize(like)}, like})));
  }

  /// Gives the node what the operator requires, and takes away what it does not know.
  void conform(NodeProto& node, const OpSchema& schema) {
    node.set_domain(schema.domain());
    node.set_op_type(schema.Name());
    auto& attributes = *node.mutable_attribute();
    const auto is_unknown = [&](auto& one) { return !schema.attributes().contains(one.name()); };
    attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_unknown),
                     attributes.end());
    for (const auto& [name, formal] : schema.attributes()) {
      if (formal.required) set_attribute(node, formal);
    }
    const Shape like = shape();
    while (node.input_size() > schema.max_input()) node.mutable_input()->RemoveLast();
    while (node.input_size() < schema.min_input()) {
      node.add_input(add_operand(schema, node.input_size(), like));
    }
    while (node.output_size() > schema.max_output()) node.mutable_output()->RemoveLast();
    while (node.output_size() < schema.min_output()) add_output(node);
  }

  void add_output(NodeProto& node) {
    node.add_output(new_name());
    graph_->add_output()->set_name(*node.output().rbegin());
  }

  void change_attribute() {
    auto& attributes = *any_node().mutable_attribute();
    if (one_in(10)) return remove_any(attributes);
    AttributeProto& attribute = any(attributes);
    if (one_in(20)) attribute.set_type(static_cast<AttributeProto::AttributeType>(1 + below(8)));
    mutate_attribute(attribute);
  }

  void add_attribute() {
    NodeProto& node = any_node();
    set_attribute(node,
                  any(schema_of(qualified_op(node.domain(), node.op_type())).attributes()).second);
  }

  void change_tensor() {
    const std::vector<TensorProto*> all = tensors();
    mutate(*any(all));
  }

  /// Replaces an extent wherever it occurs, which keeps the shapes in agreement.
  void replace_extent(std::int64_t after) {
    const std::vector<TensorProto*> all = tensors();
    const std::int64_t before = any(any(all)->dims());
    for (TensorProto* proto : all) {
      const Tensor values = to_tensor(*proto);
      Shape extents = values.shape();
      std::ranges::replace(extents, before, after);
      if (extents != values.shape()) assign(*proto, resized(values, extents));
    }
  }

  void resize_tensors() { replace_extent(extent()); }

  std::int64_t huge() { return std::int64_t{1} << pick({20, 26, 31, 40, 52}); }

  /// No memory limit stops a huge extent if the tensor is empty, or is only broadcast to it.
  void make_huge() {
    if (one_in(2)) {
      replace_extent(0);
      return replace_extent(huge());
    }
    NodeProto& reader = any(*graph_->mutable_node());
    const std::string name = any(reader.input());
    const auto source = std::ranges::find(graph_->initializer(), name, &TensorProto::name);
    require(source != graph_->initializer().end(), "its shape is not known");
    const Tensor values = to_tensor(*source);
    Shape target = values.shape();
    any(target) = huge();
    NodeProto& expand = *graph_->add_node();
    expand.set_op_type("Expand");
    expand.add_input(add_tensor(resized(values, {})));
    expand.add_input(add_tensor(Tensor::copy_of(target, {std::ssize(target)})));
    expand.add_output(new_name());
    std::ranges::replace(*reader.mutable_input(), name, expand.output(0));
  }

  void retype_tensors() {
    const std::vector<TensorProto*> all = tensors();
    const int before = any(all)->data_type();
    const DType after = dtype();
    for (TensorProto* proto : all) {
      if (proto->data_type() != before) continue;
      const Tensor values = to_tensor(*proto);
      const bool has_strings = after == DType::String || values.dtype() == DType::String;
      assign(*proto, has_strings ? tensor(after, values.shape()) : values.cast(after));
    }
  }

  /// Turns a constant into an input, or back. See take_fed_inputs in model_fuzzer.cpp.
  void feed_tensor() {
    const std::string& name = any(model_.graph().initializer()).name();
    auto& inputs = *model_.mutable_graph()->mutable_input();
    const auto found = std::ranges::find(inputs, name, &onnx::ValueInfoProto::name);
    if (found == inputs.end()) return inputs.Add()->set_name(name);
    inputs.erase(found);
  }

  void change_interface() {
    auto& values = one_in(3) ? *graph_->mutable_output() : *graph_->mutable_input();
    switch (below(5)) {
      case 0: return remove_any(values);
      case 1: {
        const std::string name = one_in(2) ? any_value() : new_name();
        return values.Add()->set_name(name);
      }
      case 2: return any(values).clear_type();
      default: {
        onnx::TypeProto& type = *any(values).mutable_type();
        type.Clear();
        return export_type(any_type(), type);
      }
    }
  }

  void change_edge() {
    NodeProto& node = any_node();
    if (one_in(5)) return remove_any(*node.mutable_input());
    const int index = below(node.input_size() + 1);
    std::string name;
    if (one_in(4)) {
      name = add_tensor(tensor(dtype(), shape()));
    } else if (one_in(2)) {
      name = add_operand(schema_of(qualified_op(node.domain(), node.op_type())), index, shape());
    } else if (!one_in(4)) {
      name = any_value();
    }
    *(index < node.input_size() ? node.mutable_input(index) : node.add_input()) = name;
  }

  void change_outputs() {
    NodeProto& node = any_node();
    if (one_in(2)) return add_output(node);
    const std::string name = any(node.output());
    if (one_in(2)) return graph_->add_output()->set_name(name);
    auto& outputs = *graph_->mutable_output();
    const auto found = std::ranges::find(outputs, name, &onnx::ValueInfoProto::name);
    if (found != outputs.end()) outputs.erase(found);
    std::replace(node.mutable_output()->begin(), node.mutable_output()->end(), name, std::string());
  }

  void change_operator() { conform(any_node(), any_schema()); }

  /// On its own, after a value, or on the edge into another node.
  void add_node() {
    // These make the strided views and the symbols that other operators must cope with.
    const char* common = pick({"Transpose", "Expand", "Slice", "Concat", "Shape", "Relu", "Add"});
    const OpSchema& schema = one_in(4) ? schema_of(common) : any_schema();
    NodeProto node;
    std::string* edge = one_in(3) ? &any(*any_node().mutable_input()) : nullptr;
    if (edge != nullptr || one_in(2)) node.add_input(edge != nullptr ? *edge : any_value());
    if (edge != nullptr) node.add_output(new_name());
    conform(node, schema);
    if (edge != nullptr) *edge = node.output(0);
    *graph_->add_node() = node;
  }

  /// Its readers get its first input.
  void remove_node() {
    require(graph_->node_size() > 1, "it is the last");
    const auto place = graph_->mutable_node()->begin() + below(graph_->node_size());
    const NodeProto node = std::move(*place);
    graph_->mutable_node()->erase(place);
    const std::string source = any(node.input());
    for_each_name(*graph_, [&](std::string& name) {
      if (std::ranges::count(node.output(), name) > 0) name = source;
    });
  }

  void change_settings() {
    if (!one_in(3)) return model_.set_model_version(below(1 << 16));
    any(*model_.mutable_opset_import()).set_version(1 + below(28));
  }

  /// Moves the nodes into the body of an If, a Loop, a Scan or a function.
  void nest() {
    require(one_in(2), "this one makes models grow, so it is rarer");
    GraphProto body;
    *body.mutable_node() = graph_->node();
    *body.mutable_output() = graph_->output();
    NodeProto node;
    node.set_op_type(pick({"If", "Loop", "Scan", "Function"}));
    if (node.op_type() == "If") {
      node.add_input(add_tensor(tensor(DType::Bool, {})));
      add_graph(node, "then_branch", body);
      add_graph(node, "else_branch", body);
    } else if (node.op_type() == "Function") {
      make_call(node, body);
    } else {
      make_loop(node, body);
    }
    graph_->clear_node();
    for (onnx::ValueInfoProto& output : *graph_->mutable_output()) {
      output.Clear();
      output.set_name(new_name());
      node.add_output(output.name());
    }
    *graph_->add_node() = node;
  }

  /// The first node's first input is carried or scanned.
  void make_loop(NodeProto& node, GraphProto& body) {
    std::string& operand = any(*any(*body.mutable_node()).mutable_input());
    if (node.op_type() == "Loop") {
      node.add_input(add_tensor(tensor(DType::Int64, {})));
      node.add_input("");
      body.add_input()->set_name(new_name());
      body.add_input()->set_name(new_name());
      body.add_output()->set_name(body.input(1).name());
      std::rotate(body.mutable_output()->begin(), body.mutable_output()->end() - 1,
                  body.mutable_output()->end());
    } else {
      AttributeProto* count = node.add_attribute();
      count->set_name("num_scan_inputs");
      count->set_type(AttributeProto::INT);
      count->set_i(1);
    }
    node.add_input(std::exchange(operand, new_name()));
    body.add_input()->set_name(operand);
    add_graph(node, "body", body);
  }

  void make_call(NodeProto& node, const GraphProto& body) {
    node.set_domain("local");
    node.set_op_type(new_name());
    opset_of("local");
    onnx::FunctionProto& function = *model_.add_functions();
    function.set_domain("local");
    function.set_name(node.op_type());
    *function.mutable_opset_import() = model_.opset_import();
    *function.mutable_node() = body.node();
    std::set<std::string> operands;
    for (const auto& input : graph_->input()) operands.insert(input.name());
    for (const auto& constant : graph_->initializer()) operands.insert(constant.name());
    function.mutable_input()->Assign(operands.begin(), operands.end());
    *node.mutable_input() = function.input();
    for (const auto& output : body.output()) function.add_output(output.name());
  }

  onnx::ModelProto& model_;
  std::vector<GraphProto*> graphs_;
  /// The one of them that this mutation is about.
  GraphProto* graph_ = nullptr;
};

bool parse(const std::uint8_t* data, std::size_t size, onnx::ModelProto& model) {
  return model.ParseFromArray(data, static_cast<int>(size)) && model.has_graph();
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t capacity, unsigned seed) {
  onnx::ModelProto model;
  if (seed % 16 == 0 || !parse(data, size, model)) return LLVMFuzzerMutate(data, size, capacity);
  Mutator(model, seed).mutate_model();
  return deliver(model.SerializeAsString(), data, size, capacity);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* result,
                                                 std::size_t capacity, unsigned seed) {
  onnx::ModelProto model;
  onnx::ModelProto other;
  // libFuzzer asks as often as for a mutation, and is told "no" with a size of 0.
  if (seed % 12 != 0 || !parse(first, first_size, model) || !parse(second, second_size, other)) {
    return 0;
  }
  Mutator(model, seed).append(std::move(other));
  return deliver(model.SerializeAsString(), result, 0, capacity);
}

}  // namespace minirt::fuzz
