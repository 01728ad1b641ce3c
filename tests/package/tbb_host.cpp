// A program that uses oneTBB itself, and wants a say in minirt's threads.

#include <minirt/minirt.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#include <tbb/task_scheduler_observer.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <thread>
#include <vector>

namespace {

class WorkerCounter : public tbb::task_scheduler_observer {
 public:
  explicit WorkerCounter(tbb::task_arena& arena) : task_scheduler_observer(arena) { observe(); }
  ~WorkerCounter() override { observe(false); }
  void on_scheduler_entry(bool is_worker) override { entries += is_worker ? 1 : 0; }

  std::atomic<int> entries = 0;
};

auto process_threads() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

}  // namespace

int main(int /*argc*/, char** argv) {
  // The pool's size, whatever this machine's.
  const tbb::global_control pool(tbb::global_control::max_allowed_parallelism, 3);
  const minirt::TensorMap inputs = {
      {"pixels", minirt::Tensor::zeros(minirt::DType::Float32, {16384, 8, 8})}};
  const minirt::Tensor expected = minirt::Model::load(argv[1], {.threads = 1}).run(inputs)[0];
  std::atomic<int> wrong_runs = 0;
  const auto run = [&](const minirt::Model& model) {
    if (!std::ranges::equal(model.run(inputs)[0].data<float>(), expected.data<float>()))
      ++wrong_runs;
  };
  std::cout << "threads with a limit of 1: " << process_threads() << '\n';

  tbb::task_arena narrow(1);
  const minirt::Model guest = narrow.execute([&] {
    const auto model = minirt::Model::load(argv[1], {.use_callers_arena = true});
    run(model);
    return model;
  });
  std::cout << "threads after a run in an arena of 1: " << process_threads() << '\n';

  tbb::task_arena wide(3);
  const WorkerCounter workers(wide);
  for (int round = 0; round < 10000 && workers.entries == 0; ++round) {
    wide.execute([&] { run(guest); });
  }
  std::cout << "workers joined an arena of 3: " << (workers.entries > 0) << '\n';

  std::atomic<int> nested_tasks = 0;
  wide.execute([&] {
    tbb::parallel_for(0, 64, [&](int) {
      thread_local bool is_in_a_run = false;
      if (std::exchange(is_in_a_run, true)) ++nested_tasks;
      run(guest);
      is_in_a_run = false;
    });
  });
  std::cout << "host's tasks taken up inside a run: " << nested_tasks << '\n';

  std::vector<minirt::Model> models;
  for (int count = 0; count < 8; ++count) {
    run(models.emplace_back(minirt::Model::load(argv[1], {.threads = 16})));
  }
  tbb::parallel_for(0, 64, [&](int index) { run(models[index % 8]); });
  std::cout << "8 models stay within the pool: " << (process_threads() <= 3) << '\n';
  std::cout << "wrong runs: " << wrong_runs << '\n';
}
