#pragma once

#include <cstddef>
#include <memory>

namespace minirt {

/// Memory for the packed weights of one model. Most are too small for huge pages of their own, and
/// a decoder reads them all for each token, so they share large chunks.
class WeightArena {
 public:
  /// For weights of about that size in all. With 0, each gets a block of its own.
  explicit WeightArena(std::size_t total_bytes = 0);

  /// As `allocate`. A chunk is freed with the last of its parts.
  std::shared_ptr<std::byte> take(std::size_t bytes);

 private:
  std::size_t chunk_bytes_;
  std::shared_ptr<std::byte> chunk_;
  std::size_t left_ = 0;
};

}  // namespace minirt
