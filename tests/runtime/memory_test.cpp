// Limits on memory, and what a process gets back.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <latch>
#include <new>
#include <thread>

#include "core/os.h"
#include "graph/onnx/export.h"
#include "tests/runtime/support.h"

using minirt::testing::Allocations;

// Not inlined, or GCC would take the free for a mismatch.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* memory = ++Allocations::made == Allocations::failing ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  ++Allocations::live;
  return memory;
}
// AddressSanitizer has its own of this form, which would not call the one above.
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  if (memory != nullptr) --Allocations::live;
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept {
  operator delete(memory);
}

namespace minirt::testing {
namespace {

constexpr double kMiB = 1 << 20;

/// The first is the size of the address space, and the second what is resident.
double process_mib(int which = 1) {
  std::array<double, 2> pages = {};
  std::ifstream("/proc/self/statm") >> pages[0] >> pages[1];
  return pages.at(which) * static_cast<double>(sysconf(_SC_PAGESIZE)) / kMiB;
}

/// The sanitizer holds freed memory back.
class ResidentMemory : public ::testing::Test {
 protected:
  void SetUp() override {
#ifdef MINIRT_SANITIZE
    GTEST_SKIP();
#endif
  }
};

/// It has segments with an arena, a table made at bind, eager operators and a subgraph.
const std::string kVaried = R"((float[n, 8] x) => (float y)
    <float[2] scales = {2, 1}, int64 trips = {2}> {
  s = Softmax(x) r = Resize <mode = "linear"> (s, "", scales) p = Softmax <axis = 0> (r)
  none = SequenceEmpty()
  list = Loop(trips, "", none) <body = b (int64 i, bool c, seq(float) a) => (bool d, seq(float) e) {
    d = Identity(c) e = SequenceInsert(a, p) }>
  joined = ConcatFromSequence <axis = 0> (list) y = ReduceMax(joined) })";

TEST_F(ResidentMemory, StaysFlatOverRunsWithChangingShapes) {
  const Model model = load(kVaried, {.threads = 2});
  const Tensor numbers = ramp({600, 8});
  const auto run_times = [&](std::int64_t count) {
    for (std::int64_t run = 0; run < count; ++run) {
      // More shapes than a model keeps plans for.
      const Shape shape = {1 + run * 7 % 600, 8};
      model.run({{"x", Tensor::view(DType::Float32, numbers.raw_data(), shape)}});
    }
    return process_mib();
  };
  const double before = run_times(1200);
  const double after = run_times(100'000);
  std::cout << format("{:.1f} MiB before 100,000 runs, {:.1f} MiB after\n", before, after);
  EXPECT_LT(after, before + 2);
}

TEST_F(ResidentMemory, ReturnsAfterHugeInputsOfConcurrentCallers) {
  std::latch all_running(3);
  const CustomOperator meet = {.domain = "lab",
                               .name = "Meet",
                               .shape_rule = [](const ShapeCall& call) { return call.inputs; },
                               .run =
                                   [&](OperatorCall&) {
                                     if (!all_running.try_wait()) all_running.arrive_and_wait();
                                   }};
  const Model model = load(R"((float[n] x) => (float y) <float[1] scale = {2}> {
      r = Resize <mode = "linear"> (x, "", scale) s = Softmax(r) m = ReduceMax(s) y = lab.Meet(m) })",
                           {.threads = 1, .operators = {meet}});
  const double before = process_mib();
  {
    const TensorMap huge = {{"x", ramp({3 << 20})}};
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 3; ++caller) callers.emplace_back([&] { model.run(huge); });
  }
  const double held = process_mib();
  for (int run = 0; run < 200; ++run) model.run({{"x", ramp({8})}});
  const double after = process_mib();
  std::cout << format("{:.1f} MiB before, {:.1f} MiB after the huge runs, {:.1f} MiB at the end\n",
                      before, held, after);
  EXPECT_GT(held, before + 100);
  EXPECT_LT(after, before + 8);
}

TEST_F(ResidentMemory, ARefusalByTheSystemIsAnError) {
  const Model model = load(branches(1, 1), {.threads = 1});
  const TensorMap inputs = {{"x", Tensor::uninitialized(DType::Float32, {4096, 4096})}};
  rlimit usual = {};
  getrlimit(RLIMIT_AS, &usual);
  const rlimit tight = {static_cast<rlim_t>((process_mib(0) + 32) * kMiB), usual.rlim_max};
  setrlimit(RLIMIT_AS, &tight);
  expect_error(ErrorKind::OutOfMemory, "could not allocate", [&] { model.run(inputs); });
  setrlimit(RLIMIT_AS, &usual);
  EXPECT_EQ(model.run({{"x", ramp({2, 2})}})[0].size(), 4);
}

/// Makes each allocation of `attempt` fail in turn, each time on what `prepare` has made anew.
template <typename Prepare, typename Attempt, typename Recover>
void fail_each_allocation(Prepare prepare, Attempt attempt, Recover recover) {
  attempt(prepare());  // Builds what a process keeps for good, such as ONNX's schemas.
  for (std::int64_t number = 1, made = 1; number <= made; ++number) {
    const std::int64_t live = Allocations::live;
    {
      const auto subject = prepare();
      const std::int64_t before = Allocations::made;
      Allocations::failing = before + number;
      try {
        attempt(subject);
        made = Allocations::made - before;
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::OutOfMemory) << error.what();
        made = number + 1;
      }
      Allocations::failing = 0;
      recover(subject);
    }
    ASSERT_EQ(Allocations::live, live) << "allocation " << number;
  }
}

TEST(FailedAllocation, InARunLeaksNothingAndLeavesTheModelUsable) {
  const TensorMap inputs = {{"x", ramp({5, 8})}};
  const Tensor expected = load(kVaried).run(inputs)[0];
  fail_each_allocation(
      [] { return load(kVaried, {.threads = 1}); }, [&](const Model& model) { model.run(inputs); },
      [&](const Model& model) { EXPECT_TRUE(same_bits(model.run(inputs)[0], expected)); });
}

TEST(FailedAllocation, InARunWithCachesLosesNothing) {
  const TensorMap inputs = {{"x", ramp({2, 1}, 9)}};
  std::vector<Cache> caches = {{"past", ramp({2, 3})}};
  const RunOptions options = {.profile = [](const StepProfile&) {}};
  fail_each_allocation(
      [] {
        return load(
            "(float[2, n] past, float[2, 1] x) => (all) { all = Concat <axis = 1> (past, x) }",
            {.threads = 1});
      },
      [&](const Model& model) {
        caches[0].length = 1;
        run_with_caches(model, inputs, caches, options);
      },
      [&](const Model& model) {
        caches[0].length = 1;
        run_with_caches(model, inputs, caches);
        EXPECT_THAT(values_of(caches[0].buffer), ::testing::ElementsAre(0, 0, 2, 3, 9, 5));
      });
}

TEST(FailedAllocation, InAnyOtherFunctionIsAnError) {
  const Tensor numbers = ramp({2, 3});
  const Tensor strings = Tensor::strings({std::string(99, 'a')}, {1});
  const Tensor sequence = Tensor::sequence({numbers, strings});
  const TensorMap inputs = {{"x", ramp({5, 8})}};
  const Shape long_shape(20, 1);
  fail_each_allocation([] { return load(kVaried, {.threads = 1}); },
                       [&](const Model& model) {
                         numbers.with_room(1, 1).cast(DType::Int8).storage();
                         sequence.clone();
                         shape_text(long_shape);
                         type_text(model.inputs().at(0));
                         list_rules();
                         plan_run(model, inputs);
                       },
                       [](const Model&) {});
}

TEST(FailedAllocation, InALoadLeaksNothing) {
  const std::filesystem::path path =
      std::filesystem::path(::testing::TempDir()) / format("minirt-memory-{}.onnx", getpid());
  export_model(import_text(kVaried), path);
  fail_each_allocation([] { return LoadOptions{.threads = 1}; },
                       [&](const LoadOptions& options) { Model::load(path, options); },
                       [](const LoadOptions&) {});
  std::filesystem::remove(path);
}

TEST(MemoryLimit, HoldsWhateverTakesTheMemory) {
  const auto endless = [](const std::string& type, const std::string& first,
                          const std::string& step) {
    return format(R"(first = {1} y = Loop("", "", first) <body = b (int64 i, bool c, {0} v) =>
        (bool d, {0} w) {{ d = Identity(c) {2} }}>)",
                  type, first, step);
  };
  const std::string long_text =
      format(R"(t = Constant <value_string = "{}"> ())", std::string(10'000, 'a'));
  const std::string many = "s = Mul(n, thousand) m = Expand(x, s)";
  const std::vector<std::string> bodies = {
      "s = Mul(n, n) y = Expand(x, s)",
      many + " u = Unique(m) y = ReduceMax(u)",
      many + " c = Cast <to = 8> (m) b = Cast <to = 1> (c) y = ReduceMax(b)",
      many + " p = SplitToSequence(m) y = SequenceLength(p)",
      "u = Unsqueeze(x, zero) v = Unsqueeze(u, zero) s = Squeeze(n) l = Mul(s, s) y = DFT(v, l)",
      long_text + " y = Expand(t, n)",
      endless("string", R"(Constant <value_string = "a"> ())", "w = StringConcat(v, v)"),
      endless("float", "Expand(x, n)", "w = Concat <axis = 0> (v, v)"),
      endless("seq(float)", "SequenceEmpty()", "w = SequenceInsert(v, x)"),
      endless("seq(string)", "SequenceEmpty <dtype = 8> ()",
              long_text + " u = Cast <to = 8> (i) j = StringConcat(t, u) w = SequenceInsert(v, j)"),
      R"(y = Loop("", "") <body = b (int64 i, bool c) => (bool d, float w) {
           d = Identity(c) w = Expand(x, thousand) }>)"};
  for (const std::string& body : bodies) {
    SCOPED_TRACE(body.substr(0, 200));
    const Model model = load(format(R"((float[1] x, int64[1] n) => (float y)
        <int64[1] zero = {{0}}, int64[1] thousand = {{1000}}> {{ {} }})",
                                    body),
                             {.max_memory = 16 << 20});
    const TensorMap inputs = {{"x", ramp({1})}, {"n", Tensor::copy_of<std::int64_t>({3000}, {1})}};
    expect_error(ErrorKind::OutOfMemory, "limit of 16.0 MiB",
                 [&] { model.run(inputs, {.timeout = Seconds(60)}); });
  }
}

TEST(MemoryLimit, HoldsForFoldingAndForFunctions) {
  expect_error(ErrorKind::OutOfMemory, "limit of 128.0 KiB", [] {
    load("() => (float y) <int64[1] s = {50000}> { y = ConstantOfShape(s) }",
         {.max_memory = 128 << 10});
  });
  // Every call has its own copy of a long attribute.
  std::string graph = format(R"((float x) => (float y) {{ y = lab.F0 <list = [{}]> (x) }})",
                             join(identity_permutation(10'000)));
  constexpr int kLevels = 12;
  for (int level = 0; level < kLevels; ++level) {
    graph += format(R"(<domain: "lab", opset_import: ["lab": 1]> F{0} <list> (a) => (c) {{
        b = lab.F{1} <list: ints = @list> (a) c = lab.F{1} <list: ints = @list> (b) }})",
                    level, level + 1);
  }
  expect_error(ErrorKind::OutOfMemory, "limit of 16.0 MiB",
               [&] { load(graph, {.max_memory = 16 << 20}); });
}

TEST(MemoryLimit, WithoutOneTheMachineIsTheLimitAndOtherCallersAreUnharmed) {
  const Model model = load("(float x, int64[1] n) => (float y) { y = Expand(x, n) }");
  const auto run = [&](std::size_t count) {
    model.run({{"x", ramp({})}, {"n", Tensor::copy_of({static_cast<std::int64_t>(count)}, {1})}});
  };
  const std::size_t too_many = os::usable_memory() / sizeof(float) + 1;
  const std::jthread greedy([&](const std::stop_token& stop) {
    do {
      expect_error(ErrorKind::OutOfMemory, "this machine's memory", [&] { run(too_many); });
    } while (!stop.stop_requested());
  });
  for (int round = 0; round < 20'000; ++round) ASSERT_NO_THROW(run(4));
}

TEST(Sequences, ChangesAtEitherEndDoNotCopyTheList) {
  const Model model =
      load(R"((int64 trips) => (int64 grown, int64 left) <int64 zero = {0}, int64[1] one = {1}> {
    none = SequenceEmpty <dtype = 7> ()
    full = Loop(trips, "", none) <body = b (int64 i, bool c, seq(int64) v) => (bool d, seq(int64) w) {
      d = Identity(c) p = Mul(i, one) n = Neg(p) u = SequenceInsert(v, p)
      w = SequenceInsert(u, n, zero) }>
    grown = ConcatFromSequence <axis = 0> (full)
    rest = Loop(trips, "", full) <body = b (int64 i, bool c, seq(int64) v) => (bool d, seq(int64) w) {
      d = Identity(c) u = SequenceErase(v) w = SequenceErase(u, zero) }>
    left = SequenceLength(rest) })");
  const auto allocations = [&](std::int64_t trips) {
    const std::int64_t before = Allocations::made;
    const TensorMap outputs = model.run({{"trips", Tensor::scalar(trips)}});
    const std::int64_t made = Allocations::made - before;
    std::vector<std::int64_t> expected;
    for (std::int64_t item = -trips; item < trips; ++item)
      expected.push_back(item < 0 ? item + 1 : item);
    EXPECT_EQ(values_of<std::int64_t>(outputs["grown"]), expected);
    EXPECT_EQ(values_of<std::int64_t>(outputs["left"]).at(0), 0);
    return made;
  };
  // Each copy of an item allocates its shape.
  EXPECT_LT(allocations(3000), 15 * allocations(300));
}

TEST(Sequences, TwoThatGrowFromOneKeepTheirOwnItems) {
  const Model model = load(R"((float[1] a, float[1] b) => (float x, float y, float z) {
      s = SequenceConstruct(a, a, a) t = SequenceInsert(s, a)
      u = SequenceInsert(t, a) v = SequenceInsert(t, b) e = SequenceErase(u) w = SequenceInsert(e, b)
      x = ConcatFromSequence <axis = 0> (u) y = ConcatFromSequence <axis = 0> (v)
      z = ConcatFromSequence <axis = 0> (w) })");
  const TensorMap outputs =
      model.run({{"a", Tensor::copy_of({1.0F}, {1})}, {"b", Tensor::copy_of({2.0F}, {1})}});
  EXPECT_THAT(values_of(outputs["x"]), ::testing::ElementsAre(1, 1, 1, 1, 1));
  EXPECT_THAT(values_of(outputs["y"]), ::testing::ElementsAre(1, 1, 1, 1, 2));
  EXPECT_THAT(values_of(outputs["z"]), ::testing::ElementsAre(1, 1, 1, 1, 2));
}

}  // namespace
}  // namespace minirt::testing
