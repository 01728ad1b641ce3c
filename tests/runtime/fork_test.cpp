// A model in the child of a fork.

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "core/function_ref.h"
#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

/// False also if the child hangs or crashes.
bool holds_in_a_child(FunctionRef<bool()> check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, AChildGetsTheSameBitsOnOneThreadAndIsToldSo) {
  const TensorMap inputs = {{"x", ramp({64, 64}, -0.01F)}};
  for (const bool use_callers_arena : {false, true}) {
    const LoadOptions options = {.threads = 3, .use_callers_arena = use_callers_arena};
    std::optional<Model> model = load(branches(6, 4), options);
    const Tensor expected = model->run(inputs)[0];
    EXPECT_TRUE(holds_in_a_child([&] {
      int warnings = 0;
      set_log_callback([&](LogLevel, std::string_view line) {
        warnings += line.find("fork") != std::string_view::npos ? 1 : 0;
      });
      const bool is_same = same_bits(model->run(inputs)[0], expected) && model->threads() == 1;
      model = load(branches(6, 4), options);
      return is_same && same_bits(model->run(inputs)[0], expected) && warnings == 1;
    }));
  }
}

// AddressSanitizer's own locks may be held in such a child.
#ifndef MINIRT_SANITIZE
TEST(Fork, AChildFindsNoLockHeldByTheRunsOfOtherThreads) {
  const Model model = load("(float[n] x) => (float y) { y = Neg(x) }", {.threads = 2});
  const std::array<TensorMap, 2> inputs = {TensorMap{{"x", ramp({2})}}, {{"x", ramp({3})}}};
  for (const TensorMap& each : inputs) model.run(each);
  const auto keep_running = [&](const std::stop_token& stop) {
    for (std::size_t round = 0; !stop.stop_requested(); ++round) model.run(inputs[round % 2]);
  };
  const std::jthread one(keep_running);
  const std::jthread two(keep_running);
  for (int round = 0; round < 100; ++round) {
    ASSERT_TRUE(
        holds_in_a_child([&] { return values_of(model.run({{"x", ramp({4})}})[0])[3] == -3; }));
  }
}
#endif

}  // namespace
}  // namespace minirt::testing
