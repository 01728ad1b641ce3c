#pragma once

// NumPy's format for one array.

#include <cstdint>
#include <functional>
#include <string>

#include "minirt/tensor.h"

namespace minirt::tools {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Fills the target with the next bytes of a file, or throws.
using ReadBytes = std::function<void(void* target, std::size_t count)>;

/// Reads a file of `size` bytes. Throws an Error that does not name the file.
Tensor read_npy(std::uint64_t size, const ReadBytes& read);

/// The contents of a file: the header, then the bytes of `body`.
struct NpyFile {
  std::string header;
  Tensor body;

  std::string_view body_bytes() const {
    return {static_cast<const char*>(body.raw_data()), body.byte_size()};
  }
};

/// Takes a tensor that came from as_numpy_arrays.
NpyFile encode_npy(const Tensor& tensor);

/// The values as NumPy can hold them. Types that it lacks are widened, a sequence becomes NAME.0,
/// NAME.1 and so on, and an empty optional is left out.
TensorMap as_numpy_arrays(const TensorMap& values);

}  // namespace minirt::tools
