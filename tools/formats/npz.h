#pragma once

// NumPy's zip archive of named arrays.

#include <filesystem>
#include <functional>
#include <ostream>

#include "minirt/tensor.h"

namespace minirt::tools {

/// Says whether to read the array of this name, one of `count` in its archive.
using ArrayFilter = std::function<bool(const std::string& name, std::size_t count)>;

/// Throws an Error that does not name the file.
TensorMap read_npz(const std::filesystem::path& path, const ArrayFilter& wanted);

/// Takes tensors that came from as_numpy_arrays.
void write_npz(const TensorMap& arrays, std::ostream& stream);

}  // namespace minirt::tools
