// A model that carries state from one frame to the next, as a voice detector or a decoder does.
// One tensor is both the input and the output, so the state is updated where it lies.

#include <minirt/minirt.h>

#include <array>
#include <iostream>
#include <string_view>

constexpr std::string_view kModel = R"(
<ir_version: 8, opset_import: ["": 17]>
loudest_so_far (float[4] frame, float[1] peak) => (float[1] next_peak) {
  magnitudes = Abs(frame)
  loudest = ReduceMax(magnitudes)
  next_peak = Max(peak, loudest)
})";

int main() {
  using minirt::Tensor;
  using Frame = std::array<float, 4>;
  const auto model = minirt::Model::load_from_memory(std::as_bytes(std::span(kModel)));

  const Tensor state = Tensor::zeros(minirt::DType::Float32, {1});
  minirt::TensorMap outputs = {{"next_peak", state}};
  for (const Frame& frame : {Frame{1, -2, 0, 1}, Frame{0, 1, 1, 0}, Frame{3, -5, 4, 0}}) {
    model.run_into({{"frame", Tensor::view(frame, {4})}, {"peak", state}}, outputs);
    std::cout << "Peak so far: " << state.data<float>()[0] << '\n';
  }
}
