#include "tests/kernels/harness.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "core/dtype.h"
#include "core/memory.h"
#include "core/processor.h"
#include "kernels/cpu/common/parallel.h"

namespace minirt::testing {
namespace {

constexpr unsigned char kFiller = 0xff;  // NaN as a float.

/// A copy of some bytes, with filler before them and a protected page after them.
class GuardedBytes {
 public:
  GuardedBytes(const void* source, std::size_t size) : size_(size) {
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    const std::size_t usable = round_up(static_cast<std::int64_t>(size) + 256, page);
    length_ = usable + page;
    mapping_ = static_cast<unsigned char*>(
        mmap(nullptr, length_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + usable, page, PROT_NONE);
    std::memset(mapping_, kFiller, usable);
    start_ = mapping_ + usable - size;
    if (source != nullptr) std::memcpy(start_, source, size);
  }
  ~GuardedBytes() { munmap(mapping_, length_); }
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;

  unsigned char* data() const { return start_; }
  bool filler_is_intact() const { return std::count(start_ - 256, start_, kFiller) == 256; }
  bool equals(const GuardedBytes& other) const {
    return std::memcmp(start_, other.start_, size_) == 0;
  }

 private:
  std::size_t size_;
  std::size_t length_;
  unsigned char* mapping_;
  unsigned char* start_;
};

std::vector<void*> guard(const std::vector<Tensor>& tensors, std::deque<GuardedBytes>& copies) {
  std::vector<void*> pointers;
  for (const Tensor& tensor : tensors) {
    copies.emplace_back(tensor.raw_data(), tensor.byte_size());
    pointers.push_back(tensor.has_value() ? copies.back().data() : nullptr);
  }
  return pointers;
}

}  // namespace

void for_each_simd_target(const std::function<void()>& test) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

void for_each_byte_target(const std::function<void()>& test) {
  for_each_simd_target(test);
  const ProcessorFeatures features = processor_features();
  if (!features.avx_vnni && !features.avx512_vnni && !features.neon_dots) return;
  SCOPED_TRACE("without dot products");
  processor_features() = {};
  for_each_simd_target(test);
  processor_features() = features;
}

Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937& random) {
  const double high = is_integer(dtype) ? 100 : 2;
  std::uniform_real_distribution<double> distribution(is_signed(dtype) ? -high : 0, high);
  Tensor values = Tensor::uninitialized(DType::Float64, shape);
  for (double& value : values.mutable_data<double>()) {
    value = is_floating(dtype) ? distribution(random) : std::trunc(distribution(random));
  }
  return values.cast(dtype);
}

void run_kernel(const Kernel& kernel, const std::vector<Tensor>& inputs,
                std::vector<Tensor> outputs, std::int64_t first_input_offset) {
  SCOPED_TRACE(std::string(kernel.name));
  std::deque<GuardedBytes> input_copies;
  std::vector<void*> input_pointers = guard(inputs, input_copies);
  if (first_input_offset != 0) {
    input_pointers[0] = input_copies[0].data() + first_input_offset * dtype_size(inputs[0].dtype());
  }
  const auto run_on = [&](cpu::Team& team, std::deque<GuardedBytes>& results) {
    const std::vector<void*> output_pointers = guard(outputs, results);
    const auto workspace_bytes = static_cast<std::int64_t>(kernel.workspace_bytes);
    const GuardedBytes workspace(nullptr, round_up(workspace_bytes, kAlignment));
    team.run(
        [&] { kernel.run({input_pointers.data(), output_pointers.data(), workspace.data()}); });
  };
  static cpu::Team one_thread(1);
  static cpu::Team three_threads(3);
  std::deque<GuardedBytes> serial;
  std::deque<GuardedBytes> parallel;
  run_on(one_thread, serial);
  run_on(three_threads, parallel);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index].has_value()) continue;
    EXPECT_TRUE(serial[index].filler_is_intact());
    EXPECT_TRUE(serial[index].equals(parallel[index])) << "the bits depend on the threads";
    std::memcpy(outputs[index].mutable_raw_data(), serial[index].data(),
                outputs[index].byte_size());
  }
}

std::vector<double> as_doubles(const Tensor& tensor) {
  const Tensor wide = tensor.cast(DType::Float64);
  return {wide.data<double>().begin(), wide.data<double>().end()};
}

void expect_close(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  const std::vector<double> found = as_doubles(actual);
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t index = 0; index < found.size(); ++index) {
    const double want = expected[index];
    if (found[index] == want || (std::isnan(found[index]) && std::isnan(want))) continue;
    const bool is_close =
        std::isfinite(want) && std::abs(found[index] - want) <= tolerance * (1 + std::abs(want));
    ASSERT_TRUE(is_close) << "element " << index << " is " << found[index] << ", not " << want;
  }
}

}  // namespace minirt::testing
