// Each family of kernels and each eager operator, on enough data to take long. How late they stop
// is measured on demand:
//   build/bin/runtime_tests --gtest_also_run_disabled_tests --gtest_filter='*Lateness*'

#include <chrono>

#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

/// Nodes that make y of a vector x, or of one of the views of it that `load_workload` defines.
struct Workload {
  std::string_view name;
  /// The binary logarithm of a long run's number of elements.
  int scale;
  std::string_view nodes;
};

const std::vector<Workload> kWorkloads = {
    {"map", 26, "y = Pow(x, x)"},
    {"cast", 26, "y = Cast <to = 17> (x)"},
    {"transpose", 26, "y = Transpose(wide)"},
    {"reduce_all", 26, "y = ReduceLogSumExp(x)"},
    {"reduce_columns", 26, "y = ReduceSum(narrow, zeros)"},
    {"arg_max", 26, "y = ArgMax(x)"},
    {"scan", 26, "y = CumSum(x, zero)"},
    {"scan_columns", 26, "y = CumSum(wide, zero)"},
    {"softmax_row", 26, "y = Softmax(x)"},
    {"softmax_columns", 26, "y = LogSoftmax <axis = 0> (narrow)"},
    {"softmax_float64", 25, "d = Cast <to = 11> (x) y = Softmax(d)"},
    {"layer_norm_row", 26, "y = LayerNormalization(x, x)"},
    {"product", 26, "t = Transpose(wide) y = MatMul(t, wide)"},
    {"product_deep", 26, "t = Transpose(narrow) y = MatMul(t, narrow)"},
    {"product_int64", 25, "i = Cast <to = 7> (narrow) t = Transpose(i) y = MatMul(t, i)"},
    {"product_int8", 26,
     "q, s, z = DynamicQuantizeLinear(wide) t = Transpose(q) y = MatMulInteger(t, q)"},
    {"conv_3x3", 26,
     "s = Constant <value_ints = [32, 32, 3, 3]> () w = Expand(some, s) y = Conv(image, w)"},
    {"conv_strided", 26,
     "s = Constant <value_ints = [40, 32, 9, 3]> () w = Expand(some, s) y = Conv <strides = [1, "
     "2]> (image, w)"},
    {"conv_depthwise", 26,
     "s = Constant <value_ints = [32, 1, 31, 3]> () w = Expand(some, s) y = Conv <group = 32> "
     "(image, w)"},
    {"conv_transpose", 24,
     "s = Constant <value_ints = [32, 4, 3, 3]> () w = Expand(some, s) y = ConvTranspose(image, "
     "w)"},
    {"attention", 26,
     "a = Constant <value_ints = [0, 1]> () q = Unsqueeze(narrow, a) k = Transpose <perm = [0, 1, "
     "3, 2]> (q) "
     "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, q)"},
    {"pool", 26, "y = MaxPool <kernel_shape = [31, 31]> (image)"},
    {"pool_one_window", 26,
     "y = AveragePool <kernel_shape = [99999999], strides = [99999999], auto_pad = \"SAME_UPPER\"> "
     "(line)"},
    {"resize", 25,
     "s = Constant <value_floats = [1.0, 1.0, 1.5, 1.5]> () y = Resize <mode = \"cubic\"> (image, "
     "\"\", s)"},
    {"resize_line", 24,
     "s = Constant <value_floats = [0.00001]> () y = Resize <mode = \"linear\", antialias = 1> (x, "
     "\"\", s)"},
    {"grid_sample", 21,
     "s = Constant <value_ints = [1, -1, 8, 2]> () g = Reshape(x, s) y = GridSample <mode = "
     "\"cubic\"> (image, g)"},
    {"regions", 26,
     "r = Constant <value = float[1, 4] {0, 0, 64, 99999}> () y = RoiAlign(image, r, zeros)"},
    {"gather_row", 26,
     "r = Unsqueeze(x, zeros) i = Constant <value_ints = [0, 0]> () y = Gather(r, i)"},
    {"scatter", 25, "i = Cast <to = 7> (x) y = ScatterElements <reduction = \"add\"> (x, i, x)"},
    {"top_k", 24, "k = Shape(x) v, y = TopK(x, k)"},
    {"top_k_rows", 26, "k = Constant <value_ints = [30]> () v, y = TopK(narrow, k)"},
    {"unique", 24, "u, f, y = Unique <sorted = 0> (x)"},
    {"non_zero", 25, "y = NonZero(narrow)"},
    {"suppression", 24,
     "s = Constant <value_ints = [1, -1, 4]> () b = Reshape(x, s) r = Constant <value_ints = [1, "
     "4, -1]> () "
     "c = Reshape(x, r) m = Size(x) t = Constant <value_float = 0.1> () y = NonMaxSuppression(b, "
     "c, m, t)"},
    {"fourier", 24, "t = Transpose <perm = [0, 2, 1]> (line) y = DFT(t)"},
    {"fourier_frames", 22,
     "t = Transpose <perm = [0, 2, 1]> (line) s = Constant <value_int = 64> () "
     "l = Constant <value_int = 401> () y = STFT(t, s, \"\", l)"},
    {"determinant", 24, "t = Transpose(wide) m = MatMul(wide, t) y = Det(m)"},
    {"forest", 26,
     "y = ai.onnx.ml.TreeEnsemble <n_targets = 1, tree_roots = [0, 0, 0, 0], nodes_modes = "
     "uint8[1] {0}, "
     "nodes_featureids = [0], nodes_splits = float[1] {0}, nodes_truenodeids = [0], "
     "nodes_trueleafs = [1], "
     "nodes_falsenodeids = [1], nodes_falseleafs = [1], leaf_targetids = [0, 0], leaf_weights = "
     "float[2] {1, 2}> (narrow)"},
    {"random", 25, "r = RandomNormalLike(x) y = IsNaN(r)"},
    {"strings", 21,
     "s = Cast <to = 8> (x) c = StringConcat(s, s) p, y = StringSplit <delimiter = \".\"> (c)"},
    {"strings_sorted", 21, "s = Cast <to = 8> (x) u = Unique(s) y = Cast <to = 1> (u)"},
    {"lookup", 24, "y = ai.onnx.ml.LabelEncoder <keys_floats = [0.0], values_int64s = [1]> (x)"},
    {"n_grams", 22,
     "i = Cast <to = 7> (wide) y = TfIdfVectorizer <mode = \"TF\", min_gram_length = 2, "
     "max_gram_length = 2, max_skip_count = 3, ngram_counts = [0, 0], ngram_indexes = [0], "
     "pool_int64s = [0, 0]> (i)"},
    {"sequence", 24, "s = SplitToSequence(narrow) y = ConcatFromSequence <axis = 0> (s)"},
    {"recurrent", 24,
     "a = Constant <value_ints = [1]> () q = Unsqueeze(narrow, a) s = Constant <value_ints = [1, "
     "256, 64]> () "
     "h = Constant <value_float = 0.01> () w = Expand(h, s) y = LSTM <hidden_size = 64> (q, w, w)"},
    {"loop", 26,
     "m = Size(x) y = Loop(m, \"\", some) <body = b (int64 i, bool c, float v) => (bool d, float "
     "w) "
     "{ d = Identity(c) w = Cos(v) }>"},
};

Model load_workload(const Workload& workload, int threads) {
  const std::string text = format(R"(
      <ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 5]> main (float[n] x) => (float y)
      <int64 zero = {{0}}, int64[1] zeros = {{0}}, float[3] some = {{0.3, -0.7, 0.2}},
       int64[2] narrow_shape = {{-1, 64}}, int64[2] wide_shape = {{-1, 1024}},
       int64[3] line_shape = {{1, 1, -1}}, int64[4] image_shape = {{1, 32, -1, 64}}> {{
        narrow = Reshape(x, narrow_shape) wide = Reshape(x, wide_shape)
        line = Reshape(x, line_shape) image = Reshape(x, image_shape) {} }})",
                                  workload.nodes);
  return Model::load_from_memory(std::as_bytes(std::span(text)), {.threads = threads});
}

TensorMap first_numbers(std::int64_t count) {
  static const Tensor numbers = [] {
    Tensor all = Tensor::uninitialized(DType::Float32, {1 << 26});
    std::uint32_t state = 1;
    for (float& number : all.mutable_data<float>()) {
      state = state * 1664525 + 1013904223;
      number = static_cast<float>(state) * 0x1p-31F - 1;
    }
    return all;
  }();
  return {{"x", Tensor::view(DType::Float32, numbers.raw_data(), {count})}};
}

/// Enough for several tasks, which do not divide it evenly.
constexpr std::int64_t kShortRun = std::int64_t{2048} * 53;

/// How long after the deadline the run ended, if it did not finish before.
std::optional<Seconds> lateness(const Model& model, const TensorMap& inputs, Seconds timeout) {
  const auto start = std::chrono::steady_clock::now();
  std::optional<TensorMap> outputs;
  try {
    outputs = model.run(inputs, {.timeout = timeout});
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Timeout) << error.what();
  }
  const Seconds late = std::chrono::steady_clock::now() - start - timeout;
  return late.count() < 0 ? std::nullopt : std::optional(late);
}

class LongRun : public ::testing::TestWithParam<Workload> {};

TEST_P(LongRun, StopsAtItsDeadlineAndThenGivesTheSameBitsOnAnyThreadCount) {
  const TensorMap few = first_numbers(kShortRun);
  const TensorMap many = first_numbers(std::int64_t{1} << GetParam().scale);
  const Tensor expected = load_workload(GetParam(), 1).run(few)[0];
  for (const int threads : {1, 3, 16}) {
    const Model model = load_workload(GetParam(), threads);
    // A kernel that never looked at the clock would succeed, or not end.
    expect_error(ErrorKind::Timeout, "time limit",
                 [&] { model.run(many, {.timeout = std::chrono::microseconds(500)}); });
    EXPECT_TRUE(same_bits(model.run(few)[0], expected)) << threads << " threads";
  }
}

INSTANTIATE_TEST_SUITE_P(Each, LongRun, ::testing::ValuesIn(kWorkloads),
                         [](const auto& test) { return std::string(test.param.name); });

TEST(Deadline, EndsALoadThatFoldsAndALoopThatNeverEnds) {
  constexpr std::chrono::milliseconds kTimeout(50);
  // Each product takes milliseconds, and frees the one before.
  std::string products = "v0 = ConstantOfShape(s)";
  for (int step = 0; step < 3000; ++step)
    products += format(" v{0} = MatMul(v{1}, v{1})", step + 1, step);
  expect_error(ErrorKind::Timeout, "time limit", [&] {
    load(format("() => (float v3000) <int64[2] s = {{256, 256}}> {{ {} }}", products),
         {.threads = 1, .timeout = kTimeout});
  });
  const Model endless = load(R"((bool go) => (bool y) {
      y = Loop("", go, go) <body = b (int64 i, bool c, bool v) => (bool c, bool v) {}> })");
  expect_error(ErrorKind::Timeout, "time limit",
               [&] { endless.run({{"go", Tensor::scalar(true)}}, {.timeout = kTimeout}); });
  EXPECT_FALSE(endless.run({{"go", Tensor::scalar(false)}})[0].data<bool>()[0]);
}

TEST(Deadline, DISABLED_Lateness) {
  std::cout << format("{:<18}{:>10}{:>10}   (the latest of up to 5 stops, in ms)\n", "", "1 thread",
                      "2 threads");
  for (const Workload& workload : kWorkloads) {
    const TensorMap inputs = first_numbers(std::int64_t{1} << workload.scale);
    std::string row = format("{:<18}", workload.name);
    for (const int threads : {1, 2}) {
      const Model model = load_workload(workload, threads);
      Seconds latest(0);
      for (const double timeout : {0.004, 0.015, 0.05, 0.15, 0.4}) {
        const std::optional<Seconds> late = lateness(model, inputs, Seconds(timeout));
        if (!late) break;
        latest = std::max(latest, *late);
      }
      row += format("{:>10.1f}", 1e3 * latest.count());
    }
    std::cout << row << std::endl;
  }
}

}  // namespace
}  // namespace minirt::testing
