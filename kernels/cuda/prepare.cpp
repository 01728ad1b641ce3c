#include "kernels/cuda/prepare.h"

#include <variant>

namespace minirt::cuda {

std::optional<Kernel> prepare_any(const Problem& problem, const Libraries& libraries) {
  const auto prepare_one = [&](const auto& specific) {
    if constexpr (requires { prepare(specific, libraries); }) {
      return prepare(specific, libraries);
    } else {
      return prepare(specific);
    }
  };
  return std::visit(prepare_one, problem);
}

}  // namespace minirt::cuda
