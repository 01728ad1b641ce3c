#include "core/block_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <thread>
#include <vector>

#include "core/memory.h"

namespace minirt {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20;

class BlockPoolTest : public testing::Test {
 protected:
  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>(64 * kMebibyte, true);
  PoolScope scope_{&pool_};
};

TEST_F(BlockPoolTest, ReusesAFreedBlockForASlightlyLargerOne) {
  const std::byte* first = allocate(kMebibyte + 100).get();
  EXPECT_GT(pool_->idle_bytes(), kMebibyte);
  const auto second = allocate(kMebibyte + 5000);
  EXPECT_EQ(second.get(), first);
  EXPECT_EQ(pool_->idle_bytes(), 0);
  EXPECT_NE(allocate(kMebibyte + 100).get(), first);
}

TEST_F(BlockPoolTest, SpendsNoLargeBlockOnASmallTensor) {
  allocate(8 * kMebibyte);
  const auto small = allocate(kMebibyte);
  EXPECT_EQ(pool_->idle_bytes(), 8 * kMebibyte);
}

TEST_F(BlockPoolTest, IsBounded) {
  std::vector<std::shared_ptr<std::byte>> held(10);
  for (auto& block : held) block = allocate(16 * kMebibyte);
  held.clear();
  EXPECT_EQ(pool_->idle_bytes(), 64 * kMebibyte);
}

TEST_F(BlockPoolTest, DropsWhatGrowingSizesLeaveBehind) {
  for (std::size_t size = 4; size <= 24; ++size) allocate(size * kMebibyte);
  EXPECT_LE(pool_->idle_bytes(), 36 * kMebibyte);
}

TEST_F(BlockPoolTest, EmptiesAfterSomeSmallRuns) {
  allocate(32 * kMebibyte);
  for (int run = 0; run < 5; ++run) pool_->finish_run();
  EXPECT_EQ(pool_->idle_bytes(), 0);
}

TEST_F(BlockPoolTest, EmptiesWhenNothingRuns) {
  allocate(32 * kMebibyte);
  for (int wait = 0; wait < 1200 && pool_->idle_bytes() > 0; ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  EXPECT_EQ(pool_->idle_bytes(), 0);
}

TEST_F(BlockPoolTest, ABlockOutlivesIt) {
  const auto block = allocate(kMebibyte);
  pool_.reset();
  block.get()[kMebibyte - 1] = std::byte{7};
  EXPECT_EQ(block.get()[kMebibyte - 1], std::byte{7});
}

}  // namespace
}  // namespace minirt
