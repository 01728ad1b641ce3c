// Prints the median seconds of a model's runs, with its inputs and outputs on the GPU.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "minirt/minirt.h"

namespace {

using Clock = std::chrono::steady_clock;

/// Ones for integers, which are valid as tokens and as masks, and a repeating wave for floats.
minirt::Tensor make_input(const minirt::ValueInfo& info, std::int64_t length) {
  minirt::Shape shape;
  for (const minirt::Dimension& dimension : info.shape.value()) {
    shape.push_back(dimension.extent.value_or(dimension.name == "length" ? length : 1));
  }
  std::vector<double> wave(4099, 1);
  for (std::size_t at = 0; at < wave.size() && is_floating(info.dtype); ++at)
    wave[at] = std::sin(at);
  const minirt::Tensor period = minirt::Tensor::view(wave, {std::ssize(wave)}).cast(info.dtype);
  minirt::Tensor input = minirt::Tensor::uninitialized(info.dtype, shape);
  for (std::size_t done = 0; done < input.byte_size(); done += period.byte_size()) {
    std::memcpy(static_cast<char*>(input.mutable_raw_data()) + done, period.raw_data(),
                std::min(period.byte_size(), input.byte_size() - done));
  }
  return input;
}

double median_seconds(const minirt::Model& model, std::int64_t length, int runs) {
  constexpr int kWarmUps = 3;
  minirt::DeviceTensorMap inputs;
  minirt::DeviceTensorMap outputs;
  for (const minirt::ValueInfo& info : model.inputs()) {
    inputs[info.name] = to_device(model, make_input(info, length));
  }
  std::vector<double> seconds;
  for (int run = -kWarmUps; run < runs; ++run) {
    const Clock::time_point start = Clock::now();
    run_on_device(model, inputs, outputs);
    if (run >= 0) seconds.push_back(minirt::Seconds(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds.at(seconds.size() / 2);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) {
    std::fputs("usage: time_on_gpu MODEL LENGTH RUNS\n", stderr);
    return 2;
  }
  try {
    const auto model = minirt::Model::load(arguments[1], {.device = "cuda"});
    const double seconds = median_seconds(model, std::stoll(arguments[2]), std::stoi(arguments[3]));
    std::printf("%.9f %s\n", seconds, device_name(model).c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 4;
  }
}
