#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/weights/weights.h"
#include "kernels/product_problems.h"

namespace minirt {

class DeviceContext;

using Packed = std::shared_ptr<const PackedWeights>;
/// It is filled when the whole model has been compiled.
using PackedSlot = std::shared_ptr<const Packed>;

/// Collects the weights that a model's nodes give up, and then packs them. By that time nothing
/// else holds them, so each is freed as it is packed, however many nodes read it.
class WeightStore {
 public:
  /// Makes other weights of the stored ones.
  using Rearrange = Weights (*)(const Weights&);

  /// Equal requests share a slot.
  PackedSlot request(Weights weights, const WeightUse& use, Rearrange rearrange);

  /// `device` is null for the CPU. Weights that are over a third of the model's are packed in
  /// parts.
  void pack_all(DeviceContext* device, std::size_t model_bytes);

 private:
  struct Request {
    Weights weights;
    WeightUse use;
    Rearrange rearrange;
    std::shared_ptr<Packed> slot;
  };

  std::vector<Request> requests_;
  std::map<std::string, PackedSlot> slots_;
};

}  // namespace minirt
