#pragma once

#include "kernels/cuda/platform.h"
#include "kernels/device.h"

namespace minirt::cuda {

void multiply_with_cublaslt(const MatrixProduct& product, const DeviceOptions& options);

std::optional<Kernel> prepare_with_cudnn(const ConvProblem& problem, const DeviceOptions& options);

}  // namespace minirt::cuda
