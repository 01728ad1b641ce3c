// What `minirt bench` does not measure, for bench/models.py. Each prints one JSON number.
//
//   workload peak THREADS                      float32 GFLOP/s of nothing but multiply-adds
//   workload run THREADS CALLERS MODEL FOLDER  milliseconds per run, when each caller runs the
//                                              model once on FOLDER/0/*.pb, FOLDER/1/*.pb and so on
//   workload cached THREADS RUNS MODEL FOLDER  milliseconds per run on FOLDER/0/*.pb, with caches
//                                              that grow on axis 2 for the inputs named past*

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "minirt/files.h"
#include "minirt/minirt.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/workload.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns the number of operations.
double multiply_and_add(float factor) {
  constexpr int kChains = HWY_REGISTERS * 3 / 4;
  constexpr int kRounds = 4'000'000;
  const hn::ScalableTag<float> d;
  hn::Vec<decltype(d)> sums[kChains];
  HWY_UNROLL(32)
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = hn::Iota(d, factor * chain);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(32)
    for (auto& sum : sums) sum = hn::MulAdd(sum, hn::Set(d, factor), hn::Set(d, factor));
  }
  HWY_UNROLL(32)
  for (const auto& sum : sums) hwy::PreventElision(hn::ReduceSum(d, sum));
  return 2.0 * kChains * kRounds * hn::Lanes(d);
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {
namespace {

HWY_EXPORT(multiply_and_add);

double seconds_on_threads(int count, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> others;
    for (int thread = 1; thread < count; ++thread) others.emplace_back(work);
    work();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double peak_gigaflops(int threads) {
  const auto work = [] { return HWY_DYNAMIC_DISPATCH(multiply_and_add)(0.5F); };
  double least = 1e9;
  for (int round = 0; round < 40; ++round)
    least = std::min(least, seconds_on_threads(threads, work));
  return work() * threads / least / 1e9;
}

std::vector<minirt::TensorMap> read_feeds(const std::filesystem::path& folder) {
  std::vector<minirt::TensorMap> feeds;
  while (std::filesystem::exists(folder / std::to_string(feeds.size()))) {
    std::vector<minirt::TensorMap::Entry> inputs;
    for (const auto& file :
         std::filesystem::directory_iterator(folder / std::to_string(feeds.size()))) {
      inputs.push_back(minirt::read_onnx_value(file));
    }
    feeds.emplace_back(std::move(inputs));
  }
  return feeds;
}

double milliseconds_per_run(const minirt::Model& model, int callers,
                            const std::vector<minirt::TensorMap>& feeds) {
  seconds_on_threads(callers, [&] { model.run(feeds.at(0)); });
  const double seconds = seconds_on_threads(callers, [&] {
    for (const minirt::TensorMap& feed : feeds) model.run(feed);
  });
  return seconds * 1e3 / static_cast<double>(callers * feeds.size());
}

double milliseconds_per_token(const minirt::Model& model, int tokens,
                              const minirt::TensorMap& feed) {
  minirt::TensorMap inputs;
  std::vector<minirt::Cache> caches;
  for (const auto& [name, tensor] : feed) {
    if (!name.starts_with("past")) {
      inputs.set(name, tensor);
      continue;
    }
    minirt::Shape shape = tensor.shape();
    const std::int64_t length = shape.at(2)++;
    caches.push_back({name, minirt::Tensor::zeros(tensor.dtype(), shape), length});
  }
  const auto step = [&] {
    minirt::run_with_caches(model, inputs, caches);
    for (minirt::Cache& cache : caches) --cache.length;
  };
  step();
  const double seconds = seconds_on_threads(1, [&] {
    for (int token = 0; token < tokens; ++token) step();
  });
  return seconds * 1e3 / tokens;
}

double measure(const std::vector<std::string>& arguments) {
  const int threads = std::stoi(arguments.at(1));
  if (arguments[0] == "peak") return peak_gigaflops(threads);
  const int count = std::stoi(arguments.at(2));
  const auto model = minirt::Model::load(arguments.at(3), {.threads = threads});
  const std::vector<minirt::TensorMap> feeds = read_feeds(arguments.at(4));
  return arguments[0] == "cached" ? milliseconds_per_token(model, count, feeds.at(0))
                                  : milliseconds_per_run(model, count, feeds);
}

}  // namespace
}  // namespace bench

int main(int count, char** words) try {
  std::printf("%g\n", bench::measure({words + 1, words + count}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
#endif
