// A program that has its own copies of the libraries that minirt hides.

#include <google/protobuf/wrappers.pb.h>
#include <minirt/minirt.h>
#include <spdlog/spdlog.h>

int main(int /*argc*/, char** argv) {
  google::protobuf::Int32Value message;
  message.set_value(64);
  google::protobuf::Int32Value rows;
  rows.ParseFromString(message.SerializeAsString());

  spdlog::set_pattern("host: %v");
  const auto log = [](minirt::LogLevel, std::string_view line) { spdlog::info("{}", line); };
  minirt::set_log_callback(log, minirt::LogLevel::Info);
  const auto model = minirt::Model::load(argv[1]);
  const auto pixels = minirt::Tensor::zeros(minirt::DType::Float32, {rows.value(), 8, 8});
  spdlog::info("{}", minirt::shape_text(model.run({{"pixels", pixels}})[0].shape()));
}
