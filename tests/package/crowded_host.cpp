// A program that has its own copies of the libraries that minirt uses.

#include <google/protobuf/wrappers.pb.h>
#include <minirt/minirt.h>
#include <spdlog/spdlog.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <atomic>

int main(int /*argc*/, char** argv) {
  google::protobuf::Int32Value message;
  message.set_value(64);
  google::protobuf::Int32Value runs;
  runs.ParseFromString(message.SerializeAsString());

  const auto model = minirt::Model::load(argv[1]);
  const minirt::TensorMap inputs = {
      {"pixels", minirt::Tensor::zeros(minirt::DType::Float32, {4096, 8, 8})}};
  const minirt::Tensor expected = model.run(inputs)[0];
  std::atomic<int> agreed = 0;
  tbb::parallel_for(0, runs.value(), [&](int) {
    if (std::ranges::equal(model.run(inputs)[0].data<float>(), expected.data<float>())) ++agreed;
  });

  spdlog::set_pattern("host: %v");
  spdlog::info("{} runs agree", agreed.load());
}
