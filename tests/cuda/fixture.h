#pragma once

#include <gtest/gtest.h>

#include "kernels/device.h"
#include "minirt/error.h"

namespace minirt::testing {

/// Skips its tests if no CUDA module, real or emulated, has a device.
class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      device_ = open_device("cuda");
    } catch (const Error& error) {
      GTEST_SKIP() << "No GPU: " << error.what();
    }
  }

  bool is_emulated() const { return device_->name().starts_with("host emulation"); }

  const Device* device_ = nullptr;
};

}  // namespace minirt::testing
