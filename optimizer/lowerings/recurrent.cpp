// LSTM, GRU and RNN. Each direction is a minirt::Recurrence, if that has a kernel for it. Otherwise
// one matrix product takes in the whole sequence, and a Scan runs the cell, whose weights are
// packed and whose gates are fused like any other graph's.

#include <algorithm>
#include <array>
#include <cctype>

#include "core/dtype.h"
#include "graph/inference.h"
#include "graph/ops/products/matrix.h"
#include "graph/ops/recurrent.h"
#include "optimizer/lowering.h"

namespace minirt {
namespace {

using Values = std::vector<Value*>;

/// One direction of a layer.
struct Direction {
  /// The layer's operator, and its node.
  std::string cell;
  const Node& node;
  std::size_t side;
  bool is_backwards;
  /// As RecurrenceInput lists them.
  Values inputs;
  Value* peepholes = nullptr;
};

struct Activation {
  std::string_view op;
  std::optional<float> alpha = {};
  std::optional<float> beta = {};
};

/// With the parameters that each takes, and their defaults.
Activation find_activation(std::string_view name) {
  static constexpr auto kActivations = std::to_array<Activation>({
      {"Affine", 1.0F, 0.0F},
      {"Elu", 1.0F},
      {"HardSigmoid", 0.2F, 0.5F},
      {"LeakyRelu", 0.01F},
      {"Relu"},
      {"ScaledTanh", 1.0F, 1.0F},
      {"Sigmoid"},
      {"Softplus"},
      {"Softsign"},
      {"Tanh"},
      {"ThresholdedRelu", 1.0F},
  });
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Activation& activation : kActivations) {
    if (std::ranges::equal(activation.op, name, {}, lower, lower)) return activation;
  }
  fail(ErrorKind::InvalidModel, "there is no activation named '{}'", name);
}

std::vector<std::string> default_activations(std::string_view cell) {
  if (cell == "RNN") return {"Tanh"};
  if (cell == "GRU") return {"Sigmoid", "Tanh"};
  return {"Sigmoid", "Tanh", "Tanh"};
}

std::vector<Activation> activations_of(const Direction& direction) {
  const Node& node = direction.node;
  const std::vector<std::string> defaults = default_activations(direction.cell);
  const std::size_t first =
      node.attributes.has("activations") ? direction.side * defaults.size() : 0;
  const std::vector<std::string> names = node.attributes.get_or("activations", defaults);
  require(names.size() >= first + defaults.size(), "it has too few activations");

  // Only the activations that take a parameter use one up.
  const auto take = [](std::optional<float>& parameter, std::vector<float>& given) {
    if (!parameter || given.empty()) return;
    parameter = given.front();
    given.erase(given.begin());
  };
  auto alphas = node.attributes.get_or<std::vector<float>>("activation_alpha", {});
  auto betas = node.attributes.get_or<std::vector<float>>("activation_beta", {});
  std::vector<Activation> activations;
  for (std::size_t index = 0; index < first + defaults.size(); ++index) {
    Activation activation = find_activation(names[index]);
    take(activation.alpha, alphas);
    take(activation.beta, betas);
    if (index >= first) activations.push_back(activation);
  }
  return activations;
}

Values split(Builder& builder, Value* x, std::int64_t axis, std::size_t count) {
  if (x == nullptr || count == 1) return Values(count, x);
  return builder.add_with_outputs("Split", {x}, {{"axis", axis}}, count);
}

/// x * transpose(weights) + addend, which may be null.
Value* project(Builder& builder, Value* x, Value* weights, Value* addend) {
  Value* product = builder.add(std::string(kFusedMatMulOp), {x, weights}, {{"transB", 1}});
  return addend != nullptr ? builder.add("Add", {product, addend}) : product;
}

/// What one step reads. Those that do not apply are null.
struct Operands {
  Value* hidden;
  Value* memory;
  /// The step's input, projected on the gates.
  Value* x;
  /// For each row of the batch, whether its sequence has this step.
  Value* is_active;
  Value* weights;
  Value* candidate_weights;
  /// Only a GRU's reset gate can keep this from being added to x.
  Value* bias;
  Value* peepholes;
};

class Cell {
 public:
  Cell(Builder& builder, const Direction& direction, DType dtype)
      : builder_(builder),
        cell_(direction.cell),
        node_(direction.node),
        activations_(activations_of(direction)),
        dtype_(dtype) {}

  /// The new hidden state, an LSTM's memory, and the step's output.
  Values step(const Operands& in) {
    Values results;
    if (cell_ == "LSTM") {
      results = lstm(in);
    } else {
      results = {cell_ == "GRU" ? gru(in)
                                : gate(0, project(builder_, in.hidden, in.weights, in.x))};
    }
    Value* output = unless_ended(in, results[0], number(0));
    results[0] = unless_ended(in, results[0], in.hidden);
    if (in.memory != nullptr) results[1] = unless_ended(in, results[1], in.memory);
    results.push_back(output);
    return results;
  }

 private:
  Value* number(double value) { return builder_.scalar(value, dtype_); }
  Value* add(Value* left, Value* right) { return builder_.add("Add", {left, right}); }
  Value* subtract(Value* left, Value* right) { return builder_.add("Sub", {left, right}); }
  Value* multiply(Value* left, Value* right) { return builder_.add("Mul", {left, right}); }

  Value* unless_ended(const Operands& in, Value* value, Value* otherwise) {
    if (in.is_active == nullptr) return value;
    return builder_.add("Where", {in.is_active, value, otherwise});
  }

  Value* activate(std::size_t which, Value* x) {
    const auto& [op, alpha, beta] = activations_[which];
    if (op == "Affine") return add(multiply(x, number(*alpha)), number(*beta));
    if (op == "ScaledTanh") {
      return multiply(builder_.add("Tanh", {multiply(x, number(*beta))}), number(*alpha));
    }
    Attributes attributes;
    if (alpha) attributes.set("alpha", *alpha);
    if (beta) attributes.set("beta", *beta);
    return builder_.add(std::string(op), {x}, attributes);
  }

  Value* gate(std::size_t which, Value* x) {
    if (!node_.attributes.has("clip")) return activate(which, x);
    const float bound = node_.attributes.real("clip");
    return activate(which, builder_.add("Clip", {x, number(-bound), number(bound)}));
  }

  Values lstm(const Operands& in) {
    const Values sums = split(builder_, project(builder_, in.hidden, in.weights, in.x), -1, 4);
    const Values peepholes = split(builder_, in.peepholes, -1, 3);
    const auto peeping_gate = [&](std::size_t index, Value* memory) {
      if (in.peepholes == nullptr) return gate(0, sums[index]);
      return gate(0, add(sums[index], multiply(peepholes[index], memory)));
    };
    Value* input = peeping_gate(0, in.memory);
    Value* forget = node_.attributes.flag("input_forget") ? subtract(number(1), input)
                                                          : peeping_gate(2, in.memory);
    Value* memory = add(multiply(forget, in.memory), multiply(input, gate(1, sums[3])));
    return {multiply(peeping_gate(1, memory), activate(2, memory)), memory};
  }

  Value* gru(const Operands& in) {
    const bool resets_last = in.candidate_weights == nullptr;
    const Values x = split(builder_, in.x, -1, 3);
    const Values h =
        split(builder_, project(builder_, in.hidden, in.weights, in.bias), -1, resets_last ? 3 : 2);
    Value* update = gate(0, add(x[0], h[0]));
    Value* reset = gate(0, add(x[1], h[1]));
    Value* candidate = gate(
        1, resets_last ? add(x[2], multiply(reset, h[2]))
                       : project(builder_, multiply(reset, in.hidden), in.candidate_weights, x[2]));
    return add(candidate, multiply(update, subtract(in.hidden, candidate)));
  }

  Builder& builder_;
  std::string_view cell_;
  const Node& node_;
  std::vector<Activation> activations_;
  DType dtype_;
};

bool has_one_step(const Value* x) {
  return x->type.shape && x->type.shape->front() == 1;
}

/// Runs the cell along the first axis of `x` and `is_active`, and returns what Cell::step does.
Values scan(Builder& builder, const Direction& direction, Operands operands) {
  const DType dtype = operands.x->type.dtype;
  const std::array sliced = {&operands.x, &operands.is_active};
  if (has_one_step(operands.x)) {
    for (Value** value : sliced) {
      if (*value != nullptr) *value = builder.add("Squeeze", {*value, builder.integers({0})});
    }
    return Cell(builder, direction, dtype).step(operands);
  }

  auto body = std::make_shared<Graph>(builder.graph().history());
  Values inputs;
  for (Value** value : {&operands.hidden, &operands.memory, sliced[0], sliced[1]}) {
    if (*value != nullptr) *value = body->add_input({}, {inputs.emplace_back(*value)->type.dtype});
  }
  for (Value** value :
       {&operands.weights, &operands.candidate_weights, &operands.bias, &operands.peepholes}) {
    if (*value != nullptr)
      *value = body->add_capture({}, {inputs.emplace_back(*value)->type.dtype});
  }
  Builder inner(*body);
  for (Value* result : Cell(inner, direction, dtype).step(operands)) {
    body->add_output(result, {});
  }
  for (Node& part : body->all_nodes())
    body->history()->set_original(part.id, part.name = direction.node.name);
  const Extents directions(operands.is_active != nullptr ? 2 : 1, direction.is_backwards ? 1 : 0);
  return builder.add_with_outputs("Scan", inputs,
                                  {{"body", body},
                                   {"num_scan_inputs", std::ssize(directions)},
                                   {"scan_input_directions", directions},
                                   {"scan_output_directions", Extents{directions[0]}}},
                                  body->outputs().size());
}

/// The outputs of a minirt::Recurrence, by standard operators. The first may lack an axis of 1.
Values spell_out(Builder& builder, const Direction& direction) {
  using Input = RecurrenceInput;
  const Values& inputs = direction.inputs;
  Value* x = inputs[Input::X];
  const auto weights = [&](std::size_t index) {
    return inputs[index] != nullptr ? builder.cast(inputs[index], x->type.dtype) : nullptr;
  };
  Value* is_active = nullptr;
  if (Value* lengths = inputs[Input::Lengths]) {
    is_active = builder.add("Less", {builder.unsqueeze(builder.positions(x, 0), {1, 2}),
                                     builder.unsqueeze(lengths, {1})});
  }
  Values results = scan(builder, direction,
                        {inputs[Input::State], inputs[Input::Memory],
                         project(builder, x, weights(Input::InputWeights), inputs[Input::Bias]),
                         is_active, weights(Input::StateWeights), weights(Input::CandidateWeights),
                         inputs[Input::StateBias], direction.peepholes});
  std::rotate(results.begin(), results.end() - 1, results.end());
  return results;
}

/// A single step is better off with no loop, fused with what is around it.
bool suits_kernel(const Direction& direction) {
  const Attributes& attributes = direction.node.attributes;
  const Value* x = direction.inputs[RecurrenceInput::X];
  return x->type.dtype == DType::Float32 && !has_one_step(x) && direction.peepholes == nullptr &&
         !attributes.has("clip") && !attributes.flag("input_forget") &&
         std::ranges::equal(activations_of(direction), default_activations(direction.cell), {},
                            &Activation::op);
}

Values add_direction(Builder& builder, const Direction& direction) {
  if (!suits_kernel(direction)) return spell_out(builder, direction);
  return builder.add_with_outputs(
      std::string(kRecurrenceOp), direction.inputs,
      {{"cell", direction.cell}, {"backwards", std::int64_t{direction.is_backwards}}},
      direction.cell == "LSTM" ? 3 : 2);
}

/// For a device that has no kernel for it.
Values lower_recurrence(Builder& builder, const Node& node) {
  Values inputs = node.inputs;
  inputs.resize(RecurrenceInput::Count);
  Values results = spell_out(
      builder, {node.attributes.text("cell"), node, 0, node.attributes.flag("backwards"), inputs});
  if (has_one_step(inputs[RecurrenceInput::X])) results[0] = builder.unsqueeze(results[0], {0});
  return results;
}

Values lower_recurrent(Builder& builder, const Node& node) {
  ShapeContext checked(node);
  infer_types(checked);
  const DType dtype = compute_type(node.input(0)->type.dtype);
  if (dtype == DType::Undefined) throw NotKnown{};
  const std::size_t course =
      node.attributes.choice("direction", {"forward", "reverse", "bidirectional"});
  const std::size_t directions = course == 2 ? 2 : 1;
  const bool is_batch_first = node.attributes.flag("layout");
  const Extents swap = is_batch_first ? Extents{1, 0, 2} : Extents{0, 1, 2};
  const auto input = [&](std::size_t index) {
    return node.input(index) != nullptr ? builder.cast(node.input(index), dtype) : nullptr;
  };
  const auto join = [&](const Values& parts, std::int64_t axis) {
    return builder.add("Concat", parts, {{"axis", axis}});
  };
  // This also tells shape inference which extents are the same.
  const auto shaped = [&](Value* value, const Values& extents) {
    return builder.add("Reshape", {value, join(extents, 0)}, {{"allowzero", 1}});
  };
  const auto extent = [&](Value* value, std::int64_t axis) {
    return builder.add("Shape", {value}, {{"start", axis}, {"end", axis + 1}});
  };
  const auto per_direction = [&](Value* value) {
    Values parts = split(builder, value, 0, directions);
    for (Value*& part : parts) {
      if (part != nullptr) part = builder.add("Squeeze", {part, builder.integers({0})});
    }
    return parts;
  };

  Value* x = builder.add("Transpose", {input(0)}, {{"perm", swap}});
  Value* steps = extent(x, 0);
  Value* batch = extent(x, 1);
  Value* size = extent(node.input(2), 2);
  Value* one = builder.integers({1});
  const auto initial_state = [&](std::size_t index) {
    const Values extents = {builder.integers({static_cast<std::int64_t>(directions)}), batch, size};
    return per_direction(node.input(index) != nullptr
                             ? shaped(builder.transpose(input(index), swap), extents)
                             : builder.add("Expand", {builder.scalar(0, dtype), join(extents, 0)}));
  };
  Value* lengths = node.input(4) != nullptr
                       ? shaped(builder.cast(node.input(4), DType::Int64), {batch})
                       : nullptr;
  const Values input_weights = per_direction(node.input(1));
  const Values weights = per_direction(node.input(2));
  const Values biases = per_direction(input(3));
  const Values hidden = initial_state(5);
  const Values memory = node.op == "LSTM" ? initial_state(6) : Values(directions);
  const Values peepholes = per_direction(input(7));

  // In the order of the node's outputs: all hidden states, the last one, and the last memory.
  std::array<Values, 3> parts;
  for (std::size_t side = 0; side < directions; ++side) {
    Values bias = split(builder, biases[side], 0, 2);
    if (bias[0] != nullptr && !node.attributes.flag("linear_before_reset")) {
      bias = {builder.add("Add", bias), nullptr};
    }
    Values state_weights = {weights[side], nullptr};
    if (node.op == "GRU" && !node.attributes.flag("linear_before_reset")) {
      const Values gates = split(builder, weights[side], 0, 3);
      state_weights = {join({gates[0], gates[1]}, 0), gates[2]};
    }
    const Values results =
        add_direction(builder, {node.op,
                                node,
                                side,
                                course == 1 || side == 1,
                                {x, input_weights[side], state_weights[0], state_weights[1],
                                 bias[0], bias[1], lengths, hidden[side], memory[side]},
                                peepholes[side]});
    parts[0].push_back(shaped(results[0], {steps, one, batch, size}));
    for (std::size_t state = 1; state < results.size(); ++state) {
      parts[state].push_back(shaped(results[state], {one, batch, size}));
    }
  }
  Values outputs;
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    Value* whole = join(parts[index], index == 0 ? 1 : 0);
    if (is_batch_first) whole = builder.transpose(whole, index == 0 ? Extents{2, 0, 1, 3} : swap);
    outputs.push_back(builder.cast(whole, node.input(0)->type.dtype));
  }
  return outputs;
}

}  // namespace

void add_recurrent_lowerings(LoweringTable& table) {
  table["RNN"] = table["GRU"] = table["LSTM"] = lower_recurrent;
  table[std::string(kRecurrenceOp)] = lower_recurrence;
}

}  // namespace minirt
