#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/os_files.h"
#include "graph/model_graph.h"
#include "minirt/tensor.h"

namespace minirt {

/// The bytes of a model, in a file or in memory, and those of its external data.
class WeightSource {
 public:
  /// A stretch of the model.
  struct Range {
    std::size_t offset = 0;
    std::size_t length = 0;
  };

  /// What stands in a field for the bytes that were left in the model.
  static std::string reference(Range range);
  /// Nothing if the field is no such reference.
  static std::optional<Range> referent(std::string_view field);

  WeightSource() = default;
  /// `folder` has the external data. Without one, that is refused.
  WeightSource(std::span<const std::byte> model, std::filesystem::path folder)
      : model_(model), folder_(std::move(folder)) {}
  /// Here the default is the model's own folder. Throws std::system_error.
  WeightSource(std::filesystem::path model, std::filesystem::path folder);

  /// Reads the external data at these locations from memory, which must outlive this.
  void prefer(const TensorMap& files) { files_in_memory_ = &files; }

  std::size_t size() const { return file_ ? file_->version().size : model_.size(); }
  void read(Range range, void* target) const;
  void append(Range range, std::string& target) const;

  /// These give a tensor of `dtype` and `shape`, which must account for all of the bytes.
  Tensor read_raw(std::string_view raw_data, DType dtype, const Shape& shape) const;
  Tensor read_external(const onnx::TensorProto& proto, DType dtype, const Shape& shape);

  /// Throws unless all that was read so far was in the files at one and the same time.
  void require_unchanged() const;

  /// The model's file, and then those of its data.
  std::vector<std::filesystem::path> paths() const;
  FileVersions versions() const;

 private:
  std::filesystem::path locate(const std::string& location) const;
  /// That of the model's own real path. Empty if it has none.
  std::filesystem::path real_folder() const;
  const os::InputFile& open(const std::string& location);

  std::span<const std::byte> model_;
  std::filesystem::path path_;
  std::unique_ptr<os::InputFile> file_;
  std::filesystem::path folder_;
  const TensorMap* files_in_memory_ = nullptr;

  /// Only one stays open, since a model may have a file for each of a thousand tensors.
  std::string open_location_;
  std::unique_ptr<os::InputFile> open_file_;
  std::map<std::filesystem::path, os::FileVersion> data_versions_;
};

}  // namespace minirt
