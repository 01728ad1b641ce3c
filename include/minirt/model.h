#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "minirt/export.h"
#include "minirt/options.h"
#include "minirt/tensor.h"
#include "minirt/value_info.h"

namespace minirt {

/// What a model's file says about itself, under ONNX's names.
struct ModelDescription {
  std::string producer_name = {};
  std::string producer_version = {};
  std::string domain = {};
  std::int64_t version = 0;
  std::string doc_string = {};
  std::string graph_name = {};
  std::string graph_doc_string = {};
};

/// A loaded model. It never changes, so any number of threads may run it at once. Copies are
/// cheap and share the weights.
class MINIRT_API Model {
 public:
  /// Reads ONNX's binary or text format. The files are not needed once this returns.
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});
  static Model load_from_memory(std::span<const std::byte> bytes, const LoadOptions& options = {});

  const std::vector<ValueInfo>& inputs() const noexcept;
  /// Further inputs, which have defaults. The first run that feeds a certain set of them compiles
  /// the model for that set, which takes about the time and the memory of loading it again.
  const std::vector<ValueInfo>& overridable_inputs() const noexcept;
  const std::vector<ValueInfo>& outputs() const noexcept;
  /// The model's metadata_props.
  const std::map<std::string, std::string>& metadata() const noexcept;
  const ModelDescription& description() const noexcept;
  /// The most threads that one run uses, which is 1 in the child of a fork.
  int threads() const noexcept;

  /// Returns all outputs, in the model's order. They own their memory and outlive the model.
  TensorMap run(const TensorMap& inputs, const RunOptions& options = {}) const;

  /// Computes the outputs that `outputs` names. Each is written into the tensor found there, which
  /// must have the right type and shape; one with room takes the result's length, and an empty
  /// Tensor is replaced. Outputs may overlap inputs in any way, but not each other. One that is the
  /// same memory as an input is updated in place where that is possible.
  void run_into(const TensorMap& inputs, TensorMap& outputs, const RunOptions& options = {}) const;

  /// The library's own view of the model, which is no part of the API.
  class Impl;
  const Impl& impl() const noexcept { return *impl_; }

 private:
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace minirt
