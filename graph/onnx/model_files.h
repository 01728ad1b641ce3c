#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "minirt/tensor.h"

namespace minirt {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Adds the weights to a model, and replaces the file with it. If they take more than
/// `most_embedded_bytes` they go to a file beside it, named MODEL.data or MODEL.N.data. Such a file
/// of the replaced model is removed, unless another model needs it. `source_files` are as
/// ModelGraph has them.
void write_model(onnx::ModelProto& proto, const NamedTensors& weights,
                 const std::filesystem::path& path, std::size_t most_embedded_bytes,
                 const std::vector<std::filesystem::path>& source_files);

}  // namespace minirt
