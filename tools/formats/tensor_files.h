#pragma once

#include <filesystem>

#include "minirt/tensor.h"
#include "minirt/value_info.h"
#include "tools/formats/npz.h"

namespace minirt::tools {

/// The name that np.savez gives to its first array when it is given none.
constexpr std::string_view kUnnamedArray = "arr_0";

/// Reads an .npy, .npz or .pb file. A value that the file does not name is called kUnnamedArray.
/// `expected` tells how to read a .pb file, and `wanted` which arrays to take from an archive.
TensorMap read_tensors(const std::filesystem::path& path, const ValueInfo& expected,
                       const ArrayFilter& wanted);

/// Writes an .npy file if that is its name, and else an .npz file. Takes tensors that came from
/// as_numpy_arrays.
void write_tensors(const std::filesystem::path& path, const TensorMap& arrays);

}  // namespace minirt::tools
