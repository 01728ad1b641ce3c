// Outputs that share memory with inputs, and values that are updated where they lie.

#include <cstdlib>

#include "tests/runtime/aliasing.h"
#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

Model load_newest(const std::string& graph, const LoadOptions& options = {}) {
  const std::string text = model_text(graph, 24);
  return Model::load_from_memory(std::as_bytes(std::span(text)), options);
}

/// Runs a model, and names the operators of the steps that move at least as much as a tensor holds.
std::vector<std::string> passes_over(const Tensor& tensor, const Model& model,
                                     const TensorMap& inputs, TensorMap& outputs) {
  std::vector<std::string> operators;
  const auto bytes = static_cast<double>(tensor.byte_size());
  const auto note = [&](const StepProfile& step) {
    if (step.bytes >= bytes) operators.push_back(step.op);
  };
  model.run_into(inputs, outputs, {.profile = note});
  return operators;
}

struct Scatter {
  /// Writes or adds 5 to the first element of a (2,500,1), and perhaps to others.
  std::string call;
  std::string constants;
};

const std::vector<Scatter> kScatters = {
    {"ScatterND({}, at, five)", "int64[1, 2] at = {0, 0}, float[1, 1] five = {5}"},
    {R"(ScatterND <reduction = "add"> ({}, at, five))",
     "int64[1, 3] at = {0, 0, 0}, float[1] five = {5}"},
    {"ScatterElements <axis = 1> ({}, at, five)",
     "int32[1, 1, 1] at = {0}, float[1, 1, 1] five = {5}"},
    {"TensorScatter({}, five, at)", "int64[2] at = {0, 7}, float[2, 1, 1] five = {5, 5}"}};

std::string applied(const Scatter& scatter, const std::string& data) {
  std::string call = scatter.call;
  return call.replace(call.find("{}"), 2, data);
}

TEST(InPlace, PlainStateTakesOneStep) {
  const Model model = load("(float[n] s, float[n] x) => (float t) { t = Add(s, x) }");
  const Tensor state = ramp({4});
  TensorMap outputs = {{"t", state}};
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(passes_over(state, model, {{"s", state}, {"x", ramp({4}, 10)}}, outputs),
                ElementsAre("Add"));
  }
  EXPECT_THAT(values_of(state), ElementsAre(0, 21, 42, 63));
}

TEST(InPlace, AScatterWritesOnlyItsUpdatesIntoTheCallersInput) {
  for (const Scatter& scatter : kScatters) {
    SCOPED_TRACE(scatter.call);
    const Model model = load_newest(
        format("(float[2, n, 1] s) => (float t, float y) <{}> {{ u = {} t = {} y = ReduceMin(t) }}",
               scatter.constants, applied(scatter, "s"), applied(scatter, "u")));
    for (const Tensor& state : {ramp({2, 500, 1}), ramp({2, 600, 1}).with_room(1, 500)}) {
      const TensorMap expected = model.run({{"s", state.clone()}});
      TensorMap outputs = {{"t", state}};
      // The reduction may want its input dense.
      EXPECT_THAT(passes_over(state, model, {{"s", state}}, outputs), ::testing::Each("ReduceMin"));
      EXPECT_TRUE(same_bits(state.clone(), expected["t"]));
      EXPECT_GE(values_of(state.clone())[0], 5);
    }
  }
}

TEST(InPlace, AScatterWhoseInputDiesTakesNoCopy) {
  const Tensor x = ramp({2, 500, 1});
  for (const Scatter& scatter : kScatters) {
    SCOPED_TRACE(scatter.call);
    const auto passes = [&](const std::string& before, const std::string& after) {
      const Model model =
          load_newest(format("(float[2, n, 1] x, bool go) => (float y) <{}> {{ {} t = {} {} }}",
                             scatter.constants, before, applied(scatter, "d"), after));
      TensorMap outputs = {{"y", {}}};
      auto operators = passes_over(x, model, {{"x", x}, {"go", Tensor::scalar(true)}}, outputs);
      EXPECT_EQ(values_of(outputs["y"])[0], 5);
      EXPECT_EQ(values_of(x)[0], 0);
      return operators;
    };
    const std::string in_a_branch = R"(d = If(go) <then_branch = a () => (float p) { p = Neg(x) },
                                                   else_branch = b () => (float q) { q = Abs(x) }>)";
    EXPECT_THAT(passes("d = Neg(x)", "y = Identity(t)"), ElementsAre("Neg"));
    EXPECT_THAT(passes("d = Neg(x)", "y = Abs(t)"), ElementsAre("Neg", "Abs"));
    EXPECT_THAT(passes(in_a_branch, "y = Identity(t)"), ElementsAre("Neg"));
    EXPECT_THAT(passes(in_a_branch, "y = Abs(t)"), ElementsAre("Neg", "Abs"));
    // These two must copy: the one is read again, and the other is the caller's.
    EXPECT_THAT(passes("d = Neg(x)", "y = Sub(t, d)"), Contains(::testing::HasSubstr("Scatter")));
    EXPECT_THAT(passes("d = Identity(x)", "y = Abs(t)"), Contains(::testing::HasSubstr("Scatter")));
  }
}

TEST(InPlace, ALoopCopiesWhatItScattersIntoOnlyOnce) {
  const Model model = load(R"((float[n] x, int64 trips) => (float y) <int64[2] at = {1, 1}> {
    y = Loop(trips, "", x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) {
      d = Identity(c) p = Reshape(i, at) f = Cast <to = 1> (p) u = Flatten <axis = 0> (f)
      one = Constant <value_ints = [1]> () r = Reshape(u, one) w = ScatterND(v, p, r) }> })");
  const Tensor x = Tensor::zeros(DType::Float32, {101});
  TensorMap outputs = {{"y", {}}};
  EXPECT_THAT(
      passes_over(x, model, {{"x", x}, {"trips", Tensor::scalar<std::int64_t>(101)}}, outputs),
      ElementsAre("ScatterND"));
  EXPECT_TRUE(same_bits(outputs["y"], ramp({101})));
  EXPECT_THAT(values_of(x), ::testing::Each(0));
}

TEST(InPlace, AConcatAppendsAndItsReadersTakeItAsItLies) {
  for (const bool optimize : {true, false}) {
    const Model model =
        load(R"((float[2, n, 16] past, float[2, 1, 16] x) => (float present, float y) {
        a = Concat <axis = 1> (past, x) b = Concat <axis = 1> (a, x) present = Identity(b)
        turned = Transpose <perm = [0, 2, 1]> (b) y = MatMul(x, turned) })",
             {.optimize = optimize});
    const Tensor past = ramp({2, 60, 16}).with_room(1, 50);
    const Tensor x = ramp({2, 1, 16}, 2);
    const TensorMap expected = model.run({{"past", past.clone()}, {"x", x}});
    TensorMap outputs = {{"present", past}, {"y", {}}};
    EXPECT_THAT(passes_over(past, model, {{"past", past}, {"x", x}}, outputs),
                ElementsAre(::testing::HasSubstr("MatMul")));
    EXPECT_EQ(outputs["present"].address(), past.address());
    EXPECT_TRUE(same_bits(outputs["present"].clone(), expected["present"]));
    EXPECT_TRUE(same_bits(outputs["y"], expected["y"]));
  }
}

TEST(InPlace, EverySpellingOfAttentionReadsItsCacheOnlyOnce) {
  const std::string group_query = R"(y, keys, values = com.microsoft.GroupQueryAttention
      <num_heads = 2, kv_num_heads = 2> (x, x, x, past_keys, past_values, last, total))";
  // Each with the length of its past. The last is a cache of a fixed size.
  const std::vector<std::pair<std::string, std::int64_t>> spellings = {
      {R"(y, keys, values = Attention <q_num_heads = 2, kv_num_heads = 2>
          (x, x, x, "", past_keys, past_values))",
       40},
      {R"(y, keys, values = com.microsoft.MultiHeadAttention <num_heads = 2>
          (x, x, x, "", "", "", past_keys, past_values))",
       40},
      {group_query, 40},
      {group_query, 50}};
  for (const auto& [body, length] : spellings) {
    SCOPED_TRACE(body);
    const std::string text = format(
        R"(<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]> g (float[1, 1, 16] x,
           float[1, 2, n, 8] past_keys, float[1, 2, n, 8] past_values, int32[1] last, int32 total)
           => (y, keys, values) {{ {} }})",
        body);
    const Model model = Model::load_from_memory(std::as_bytes(std::span(text)));
    TensorMap inputs = {{"x", ramp({1, 1, 16}, 0.1F)},
                        {"last", Tensor::copy_of({40}, {1})},
                        {"total", Tensor::scalar(41)}};
    std::vector<Cache> caches = {{"past_keys", ramp({1, 2, 50, 8}, 0.01F), length},
                                 {"past_values", ramp({1, 2, 50, 8}), length}};
    TensorMap copies = inputs;
    for (const Cache& cache : caches)
      copies.set(cache.input, cache.buffer.with_room(2, length).clone());
    const TensorMap expected = model.run(copies);

    std::vector<std::string> large;
    const auto note = [&](const StepProfile& step) {
      if (step.bytes > 1000) large.push_back(step.kernel);
    };
    EXPECT_TRUE(
        same_bits(run_with_caches(model, inputs, caches, {.profile = note})["y"], expected["y"]));
    EXPECT_THAT(large, ElementsAre(::testing::HasSubstr("attention")));
    EXPECT_TRUE(
        same_bits(caches[0].buffer.with_room(2, caches[0].length).clone(), expected["keys"]));
  }
}

TEST(InPlace, TheRoomOfAMereInputIsLeftAlone) {
  const Model model =
      load("(float[n] a, float[1] b) => (float y) { y = Concat <axis = 0> (a, b) }");
  const Tensor a = ramp({3}).with_room(0, 2);
  EXPECT_THAT(values_of(model.run({{"a", a}, {"b", Tensor::copy_of({7.0F}, {1})}})[0]),
              ElementsAre(0, 1, 7));
  EXPECT_THAT(values_of(a.storage()), ElementsAre(0, 1, 2));
}

TEST(InPlace, TwoStatesCanTradePlaces) {
  for (const std::string op : {"Identity", "Abs"}) {
    const Model model =
        load(format("(float[2] a, float[2] b) => (c, d) {{ c = {0}(b) d = {0}(a) }}", op));
    const Tensor a = ramp({2});
    const Tensor b = ramp({2}, 5);
    TensorMap outputs = {{"c", a}, {"d", b}};
    model.run_into({{"a", a}, {"b", b}}, outputs);
    EXPECT_THAT(values_of(a), ElementsAre(0, 5));
    EXPECT_THAT(values_of(b), ElementsAre(0, 1));
  }
}

TEST(InPlace, AnItemOfASequenceMayBeOverwritten) {
  const Model model = load(R"((seq(float[2]) s) => (float y, float z) <int64 zero = {0}> {
      x = SequenceAt(s, zero) y = Neg(x) z = CumSum(x, zero) })");
  const Tensor item = Tensor::copy_of({1.0F, 2.0F}, {2});
  TensorMap outputs = {{"y", item}, {"z", {}}};
  model.run_into({{"s", Tensor::sequence({item})}}, outputs);
  EXPECT_THAT(values_of(item), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(outputs["z"]), ElementsAre(1, 3));
}

TEST(InPlace, ABadIndexChangesNoState) {
  const Model model = load_newest(
      "(float[2, 4, 1] s, float[2, 2, 1] x, int64[2] at) => (float t) { t = TensorScatter(s, x, "
      "at) }");
  const Tensor state = ramp({2, 4, 1});
  TensorMap outputs = {{"t", state}};
  expect_error(ErrorKind::RunFailed, "out of range", [&] {
    model.run_into({{"s", state},
                    {"x", ramp({2, 2, 1}, 9)},
                    {"at", Tensor::copy_of<std::int64_t>({1, 3}, {2})}},
                   outputs);
  });
  EXPECT_TRUE(same_bits(state, ramp({2, 4, 1})));
}

TEST(InPlace, AFailedRunLeavesEveryLengthAsItWas) {
  const Model model = load(R"((float[n] a, float[m] b, float[2] x) => (float c, float d) {
      c = Concat <axis = 0> (a, x) d = Concat <axis = 0> (b, x) })");
  const Tensor a = ramp({9}).with_room(0, 1);
  const Tensor b = ramp({2}).with_room(0, 1);
  TensorMap outputs = {{"c", a}, {"d", b}};
  expect_error(ErrorKind::InvalidInput, "'d' is full: it has room for 2, and needs 3",
               [&] { model.run_into({{"a", a}, {"b", b}, {"x", ramp({2})}}, outputs); });
  EXPECT_EQ(outputs["c"].shape(), Shape{1});
}

TEST(InPlace, ARepeatedUpdateAllocatesNothing) {
  const Model model = load("(float[2, n] s) => (float t) { t = Neg(s) }", {.threads = 1});
  const TensorMap inputs = {{"s", ramp({2, 9}).with_room(1, 4)}};
  TensorMap outputs = {{"t", inputs["s"]}};
  for (int round = 0; round < 2; ++round) model.run_into(inputs, outputs);
  const std::int64_t before = Allocations::made;
  model.run_into(inputs, outputs);
  EXPECT_EQ(Allocations::made, before);
}

TEST(InPlace, RandomAliasingChangesNoResult) {
  const char* asked = std::getenv("MINIRT_ALIASING_CASES");
  const int count = asked != nullptr ? std::stoi(asked) : 300;
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    // Steps of the wide ones run side by side.
    AliasingCase(seed, seed % 16 == 0 ? 2000 : 17).check("cpu");
  }
}

}  // namespace
}  // namespace minirt::testing
