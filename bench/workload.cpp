// What `minirt bench` does not measure, for bench/models.py. Each prints one JSON number.
//
//   workload peak THREADS                      float32 GFLOP/s of nothing but multiply-adds
//   workload run THREADS CALLERS MODEL FOLDER  milliseconds per run, when each caller runs the
//                                              model once on FOLDER/0/*.pb, FOLDER/1/*.pb and so on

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

double milliseconds_per_run(int threads, int callers, const std::filesystem::path& path,
                            const std::filesystem::path& folder) {
  const auto model = minirt::Model::load(path, {.threads = threads});
  std::vector<minirt::TensorMap> feeds;
  while (std::filesystem::exists(folder / std::to_string(feeds.size()))) {
    std::vector<minirt::TensorMap::Entry> inputs;
    for (const auto& file :
         std::filesystem::directory_iterator(folder / std::to_string(feeds.size()))) {
      inputs.push_back(minirt::read_onnx_value(file));
    }
    feeds.emplace_back(std::move(inputs));
  }
  seconds_on_threads(callers, [&] { model.run(feeds.at(0)); });
  const double seconds = seconds_on_threads(callers, [&] {
    for (const minirt::TensorMap& feed : feeds) model.run(feed);
  });
  return seconds * 1e3 / static_cast<double>(callers * feeds.size());
}

}  // namespace
}  // namespace bench

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const int threads = std::stoi(arguments.at(1));
  std::printf("%g\n", arguments[0] == "peak"
                          ? bench::peak_gigaflops(threads)
                          : bench::milliseconds_per_run(threads, std::stoi(arguments.at(2)),
                                                        arguments.at(3), arguments.at(4)));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
#endif
