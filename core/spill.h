#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "minirt/tensor.h"

namespace minirt::os {

/// A file with no name, for weights that must be kept but may never be read.
class SpillFile {
 public:
  /// Writes the tensors, which hold numbers, to $TMPDIR or else /var/tmp. Each becomes a read-only
  /// view of the file, which lasts as long as any of them. Throws std::system_error, and has then
  /// changed none.
  explicit SpillFile(std::span<Tensor* const> tensors);

  /// Takes the pages that have been read out of this process's memory again.
  void release_pages() const;

 private:
  std::shared_ptr<std::byte> mapping_;
  std::size_t size_ = 0;
};

}  // namespace minirt::os
