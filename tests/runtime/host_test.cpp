// What minirt owes the process that it lives in.

#include <sched.h>
#include <unistd.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <locale>
#include <random>
#include <thread>

#include "core/os.h"
#include "graph/onnx/export.h"
#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

class Host : public ::testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << text;
  }

  /// Work for all threads.
  static Model load_and_run() {
    Model model = load(branches(4, 2), {.threads = 4});
    model.run({{"x", ramp({200, 200})}});
    return model;
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(::testing::TempDir()) / format("minirt-host-{}", getpid());
};

TEST_F(Host, AnIdleModelUsesNoProcessor) {
  const Model model = load_and_run();
  std::this_thread::sleep_for(100ms);
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(500ms);
  const double used = 1e3 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  std::cout << format("{:.2f} ms of processor time in 500 ms\n", used);
  EXPECT_LT(used, 25);
}

TEST_F(Host, TheDefaultThreadCountFollowsTheAffinityMask) {
  const std::jthread pinned([] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof(mask), &mask), 0);
    EXPECT_EQ(load(branches(1, 1)).threads(), 1);
  });
}

TEST_F(Host, TheTightestOfTheCgroupsLimitsHolds) {
  const int cores = os::usable_cores(folder_);
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(os::usable_cores(folder_), cores);
  write("sys/fs/cgroup/pod/app/cpu.max", "150000 100000\n");
  EXPECT_EQ(os::usable_cores(folder_), std::min(cores, 2));
  write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  write("sys/fs/cgroup/pod/memory.max", "123456789\n");
  EXPECT_EQ(os::usable_cores(folder_), 1);
  EXPECT_EQ(os::usable_memory(folder_), 123456789U);

  // Version 1, in a container that sees its own group as the root.
  write("proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(os::usable_cores(folder_), cores);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "987654321\n");
  EXPECT_EQ(os::usable_cores(folder_), 1);
  EXPECT_EQ(os::usable_memory(folder_), 987654321U);
}

TEST_F(Host, SignalsAffinityLocaleAndFloatingPointStateStayAsTheyWere) {
  const auto state = [] {
    std::string text = std::setlocale(LC_ALL, nullptr) + std::locale().name();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action = {};
      sigaction(number, nullptr, &action);
      text += format(" {}/{}", reinterpret_cast<void*>(action.sa_handler),
                     sigismember(&blocked, number));
    }
    const volatile float tiny = 0x1p-140F;
    const bool keeps_denormals = tiny * 2 != 0;
    return text + format(" {} {} {} {} {}", static_cast<void*>(uselocale(nullptr)),
                         os::usable_cores(), std::fegetround(), fegetexcept(), keeps_denormals);
  };
  const Model divide = load("(float a) => (float y) { y = Div(a, a) }");
  std::fesetround(FE_UPWARD);
  feenableexcept(FE_INVALID | FE_DIVBYZERO);
  const std::string before = state();
  load_and_run();
  divide.run({{"a", Tensor::scalar(0.0F)}});
  EXPECT_THROW(load("(float x) => (float y) { y = }"), Error);
  EXPECT_THROW(divide.run({}), Error);
  const std::string after = state();
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(after, before);
}

TEST_F(Host, ItsRoundingModeDoesNotChangeWhatIsRead) {
  std::fesetround(FE_TOWARDZERO);
  const Model model = load("() => (float y) { y = Constant <value_float = 0.1> () }");
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(values_of(model.run({})[0]), ElementsAre(0.1F));
}

TEST_F(Host, ACommaAsItsDecimalPointChangesNothing) {
  write("source",
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
  std::string letters = "CHARMAP\n";
  for (int code = 0; code < 128; ++code) letters += format("<U{0:04X}> \\x{0:02x}\n", code);
  write("letters", letters + "END CHARMAP\n");
  // It complains of the categories that are missing, and writes the locale anyway.
  std::ignore = std::system(
      format("cd '{}' && localedef -c -i ./source -f ./letters ./comma 2> log", folder_.string())
          .c_str());
  setenv("LOCPATH", folder_.c_str(), 1);
  const bool has_locale = std::setlocale(LC_NUMERIC, "comma") != nullptr;
  if (has_locale)
    std::locale::global(std::locale(std::locale::classic(), "comma", std::locale::numeric));
  unsetenv("LOCPATH");
  if (!has_locale) GTEST_SKIP() << "this needs localedef";
  EXPECT_EQ(std::stod("0,5"), 0.5);

  // ONNX's own definition of MeanVarianceNormalization is text with numbers in it.
  const TensorMap outputs =
      load(R"((float[2] x, string text) => (float y, float z, float number,
      string written) <float quarter = {0.25}> {
    y = Mul(x, quarter) z = MeanVarianceNormalization <axes = [0]> (x)
    number = Cast <to = 1> (text) written = Cast <to = 8> (number) })")
          .run({{"x", ramp({2}, 2)}, {"text", Tensor::strings({"1234.5"}, {})}});
  EXPECT_EQ(std::stod("0,5"), 0.5);
  std::locale::global(std::locale::classic());
  EXPECT_THAT(values_of(outputs["y"]), ElementsAre(0, 0.5));
  EXPECT_THAT(values_of(outputs["z"]), ElementsAre(-1, 1));
  EXPECT_THAT(values_of(outputs["number"]), ElementsAre(1234.5));
  EXPECT_EQ(outputs["written"].string_at(0), "1234.5");
}

TEST_F(Host, AModelSurvivesItsFilesBeingOverwrittenOrTruncated) {
  const ModelGraph source = import_text(format(R"((float[64, 64] x) => (float y)
      <float[64, 64] w = {{{0}}}, float[64, 64] b = {{{0}}}> {{ p = MatMul(x, w) y = Max(p, b) }})",
                                               join(identity_permutation(4096))));
  const TensorMap inputs = {{"x", ramp({64, 64}, 1e-3F)}};
  for (const std::size_t most_embedded : {0, 1 << 20}) {
    export_model(source, folder_ / "model.onnx", most_embedded);
    const Tensor expected = Model::load(folder_ / "model.onnx").run(inputs)[0];
    const Model model = Model::load(folder_ / "model.onnx");
    for (const std::size_t size : {40'000, 0}) {
      for (const char* name : {"model.onnx", "model.onnx.data"})
        write(name, std::string(size, 'x'));
      EXPECT_TRUE(same_bits(model.run(inputs)[0], expected));
    }
  }
}

TEST_F(Host, SixteenCallersWithCancellationsGetTheSameBitsOrTheirOwnError) {
  constexpr int kShapes = 6;
  const std::string graph = branches(6, 2);
  const Model alone = load(graph, {.threads = 1});
  const Model shared = load(graph, {.threads = 3, .max_memory = 8 << 20});
  std::vector<TensorMap> inputs;
  std::vector<Tensor> expected;
  for (std::int64_t shape = 0; shape < kShapes; ++shape) {
    inputs.push_back({{"x", ramp({5 + shape * 25, 5 + shape * 25}, -0.01F)}});
    expected.push_back(alone.run(inputs.back())[0]);
  }
  const TensorMap too_large = {{"x", ramp({1000, 1000})}};
  std::atomic<int> finished = 0;
  std::atomic<int> stopped = 0;
  const auto call = [&](unsigned seed) {
    std::minstd_rand random(seed);
    for (int round = 0; round < 100; ++round) {
      const std::size_t shape = random() % kShapes;
      const std::chrono::microseconds delay(random() % 1000);
      const std::stop_source source;
      RunOptions options;
      std::optional<ErrorKind> excuse;
      std::jthread canceller;
      if (const std::size_t kind = random() % 8; kind < 2) {
        options.timeout = delay;
        excuse = ErrorKind::Timeout;
      } else if (kind < 4) {
        options.stop = source.get_token();
        excuse = ErrorKind::Cancelled;
        canceller = std::jthread([&] {
          std::this_thread::sleep_for(delay);
          source.request_stop();
        });
      } else if (kind == 4) {
        expect_error(ErrorKind::OutOfMemory, "limit", [&] { shared.run(too_large); });
      }
      try {
        EXPECT_TRUE(same_bits(shared.run(inputs[shape], options)[0], expected[shape]));
        ++finished;
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), excuse) << error.what();
        ++stopped;
      }
    }
  };
  {
    std::vector<std::jthread> callers;
    for (unsigned caller = 1; caller <= 16; ++caller) callers.emplace_back(call, caller);
  }
  EXPECT_GT(finished, 0);
  EXPECT_GT(stopped, 0);
}

}  // namespace
}  // namespace minirt::testing
