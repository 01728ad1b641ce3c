// An operator that ONNX lacks: the median of each row.

#include <minirt/minirt.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <vector>

constexpr std::string_view kModel = R"(
<ir_version: 8, opset_import: ["": 17, "com.example": 1]>
typical_size (float[rows, columns] table) => (float[rows] medians) {
  sizes = Abs(table)
  medians = com.example.Median(sizes)
})";

// At load the extents may be open. Copying one says that it stays the same.
std::vector<minirt::TensorType> median_shape(const minirt::ShapeCall& call) {
  const auto& [dtype, shape] = call.inputs[0];
  if (dtype != minirt::DType::Float32 || shape.size() != 2 || shape[1].extent == 0) {
    throw std::invalid_argument("it takes a matrix of floats with at least one column");
  }
  return {{dtype, {shape[0]}}};
}

void median(minirt::OperatorCall& call) {
  const std::int64_t columns = call.inputs[0].shape()[1];
  const float* next = call.inputs[0].data<float>().data();
  for (float& result : call.outputs[0].mutable_data<float>()) {
    std::vector<float> row(next, next + columns);
    std::ranges::nth_element(row, row.begin() + columns / 2);
    result = row[columns / 2];
    next += columns;
  }
}

int main() {
  const minirt::CustomOperator op = {
      .domain = "com.example", .name = "Median", .shape_rule = median_shape, .run = median};
  const auto model =
      minirt::Model::load_from_memory(std::as_bytes(std::span(kModel)), {.operators = {op}});

  const auto table = minirt::Tensor::copy_of<float>({-9, 1, 2, 30, -20, 10}, {2, 3});
  const minirt::Tensor medians = model.run({{"table", table}})["medians"];
  for (const float value : medians.data<float>()) std::cout << "Median: " << value << '\n';
}
