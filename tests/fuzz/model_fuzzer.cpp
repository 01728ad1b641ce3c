// Loads a model, and runs it. An input of the fuzzer is an ordinary model file.

#include "minirt/inspect.h"
#include "minirt/model.h"
#include "tests/fuzz/checks.h"
#include "tests/fuzz/random.h"

namespace minirt::fuzz {
namespace {

constexpr Seconds kTimeout{0.1};
constexpr std::size_t kMaxMemory = 16 << 20;

/// An input that has an initializer is fed with it, so that the mutator controls its values too.
/// Where such an input has no type it gets the initializer's, with some extents left open.
TensorMap take_fed_inputs(onnx::GraphProto& graph, Random& random) {
  TensorMap fed;
  auto& initializers = *graph.mutable_initializer();
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    const auto found = std::ranges::find(initializers, input.name(), &onnx::TensorProto::name);
    if (found == initializers.end()) continue;
    const Tensor tensor = to_tensor(*found);
    fed.set(input.name(), tensor);
    initializers.erase(found);
    if (input.has_type()) continue;
    ValueInfo info;
    info.dtype = tensor.dtype();
    info.shape.emplace();
    for (const std::int64_t extent : tensor.shape()) {
      info.shape->push_back(random.one_in(3) ? Dimension{{}, "n" + std::to_string(extent)}
                                             : Dimension{extent, {}});
    }
    if (random.one_in(6)) info.shape.reset();
    export_type(info, *input.mutable_type());
  }
  return fed;
}

Tensor make_up(const ValueInfo& info, std::map<std::string, std::int64_t>& named, Random& random) {
  if (info.is_optional && random.one_in(2)) return {};
  Shape shape = info.shape ? Shape{} : random.shape();
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>{})) {
    const std::int64_t open = named.emplace(dimension.name, random.extent()).first->second;
    shape.push_back(dimension.extent.value_or(open));
  }
  const Tensor tensor =
      random.tensor(info.dtype != DType::Undefined ? info.dtype : random.dtype(), shape);
  return info.is_sequence ? Tensor::sequence(std::vector(random.below(3), tensor)) : tensor;
}

void load_and_run(std::string bytes) {
  onnx::ModelProto proto;
  const bool is_binary = proto.ParseFromString(bytes) && proto.has_graph();
  // The model's version, which means nothing to minirt, decides all that is left to chance.
  Random random(proto.model_version());
  const TensorMap fed = take_fed_inputs(*proto.mutable_graph(), random);
  if (is_binary && !fed.empty()) bytes = proto.SerializeAsString();

  const LoadOptions options = {.threads = random.one_in(8) ? 2 : 1,
                               .optimize = !random.one_in(4),
                               .timeout = kTimeout,
                               .max_memory = kMaxMemory};
  if (random.one_in(16)) {
    const std::filesystem::path path = write_scratch_file("model.onnx", bytes);
    optimize_model(path, scratch_path("optimized.onnx"), {.load = options});
  }
  const Model model = Model::load_from_memory(std::as_bytes(std::span(bytes)), options);

  // Made-up inputs get a second run, with other shapes.
  for (int runs = fed.size() < model.inputs().size() ? 2 : 1; runs > 0; --runs) {
    TensorMap inputs = fed;
    std::map<std::string, std::int64_t> named;
    for (const ValueInfo& info : model.inputs()) {
      if (fed.find(info.name) == nullptr) inputs.set(info.name, make_up(info, named, random));
    }
    touch(model.run(inputs, {.timeout = kTimeout}));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return check([&] { load_and_run({data, data + size}); });
}

}  // namespace minirt::fuzz
