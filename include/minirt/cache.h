#pragma once

// A decoder's keys and values, extended where they lie and not copied on every step.

#include <cstdint>
#include <span>
#include <string>

#include "minirt/export.h"
#include "minirt/model.h"

namespace minirt {

/// An input that the model extends with a Concat and returns, to be given back on the next run.
struct Cache {
  /// The input's name.
  std::string input;
  /// Has the input's type and shape, except that the axis which grows is as long as it may become.
  Tensor buffer;
  /// How much of that axis is in use. A run that succeeds adds to it. Lower it to go back.
  std::int64_t length = 0;
};

/// As Model::run, where `caches` stand for some inputs and for the outputs that extend them. It
/// returns the other outputs. A model that cannot extend an input in place, as when it does so
/// within an If or on a GPU, gives ErrorKind::Unsupported.
MINIRT_API TensorMap run_with_caches(const Model& model, const TensorMap& inputs,
                                     std::span<Cache> caches, const RunOptions& options = {});

}  // namespace minirt
