// A program for ONNX Runtime that knows nothing of minirt. It prints its runtime and its results.

#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdio>

// As programs have it, so that these are released after main.
static Ort::Env environment;
static Ort::Session session(nullptr);

int main(int /*argc*/, char** argv) {
  session = Ort::Session(environment, argv[1], {});
  std::array<float, 4> table = {1, 3, 10, 30};
  const std::array<int64_t, 2> shape = {2, 2};
  const Ort::Value input = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions().GetInfo(),
                                                    table.data(), table.size(), shape.data(), 2);
  const char* input_name = "table";
  const char* output_name = "means";
  const auto outputs = session.Run({}, &input_name, &input, 1, &output_name, 1);
  const float* means = outputs[0].GetTensorData<float>();
  std::printf("%.6s: %g %g\n", Ort::GetBuildInfoString().c_str(), means[0], means[1]);
}
