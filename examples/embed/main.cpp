#include <minirt/minirt.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: embed average.onnxtxt\n";
    return 2;
  }
  try {
    const auto model = minirt::Model::load(argv[1], {.threads = 2});
    const std::vector<float> table = {1, 2, 3, 10, 20, 30};
    const auto outputs = model.run({{"table", minirt::Tensor::view(table, {2, 3})}});

    int row = 0;
    for (const float mean : outputs["means"].data<float>()) {
      std::cout << "Row " << row++ << " averages " << mean << '\n';
    }
  } catch (const minirt::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
