#pragma once

// What the tests of all kernels share.

#include <functional>
#include <random>
#include <vector>

#include "core/extents.h"
#include "kernels/kernel.h"
#include "minirt/tensor.h"

namespace minirt::testing {

/// Calls `test` once for each instruction set that this machine has.
void for_each_simd_target(const std::function<void()>& test);

/// The same, both with the processor's dot products of bytes and without them.
void for_each_byte_target(const std::function<void()>& test);

/// Seeded values: floats in [-2, 2], integers in [-100, 100] or [0, 100], and bools.
Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937& random);

/// Runs a kernel on copies of the operands that end at a protected page, once on one thread and
/// once on three. Fails the test if the bits differ, or if bytes before an output were written. An
/// empty Tensor is a null operand. `first_input_offset` is in elements, for negative strides.
void run_kernel(const Kernel& kernel, const std::vector<Tensor>& inputs,
                std::vector<Tensor> outputs, std::int64_t first_input_offset = 0);

std::vector<double> as_doubles(const Tensor& tensor);

/// Expects |actual - expected| <= tolerance * (1 + |expected|), and NaN and infinities to match.
void expect_close(const Tensor& actual, const std::vector<double>& expected, double tolerance);

}  // namespace minirt::testing
