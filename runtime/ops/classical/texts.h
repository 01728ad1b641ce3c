#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/limits.h"
#include "core/memory.h"
#include "minirt/tensor.h"

namespace minirt {

/// Collects a tensor's strings, within the limits on time and memory.
class Texts {
 public:
  explicit Texts(std::int64_t expected) { reserve(expected); }

  template <typename Text>
  void add(Text&& text) {
    const std::size_t length = std::string_view(text).size();
    pace_.add(Pace::kAllocation + static_cast<std::int64_t>(length));
    if (texts_.size() == texts_.capacity()) reserve(2 * size() + 64);
    if (length > std::string().capacity()) charge_->add(length);
    texts_.emplace_back(std::forward<Text>(text));
  }
  std::int64_t size() const { return std::ssize(texts_); }

  Tensor into_tensor(Shape shape) {
    charge_.reset();  // The tensor takes it over.
    return Tensor::strings(std::move(texts_), std::move(shape));
  }

 private:
  void reserve(std::int64_t count) {
    charge_->add(count - size(), sizeof(std::string));
    texts_.reserve(count);
  }

  std::vector<std::string> texts_;
  std::optional<MemoryCharge> charge_{std::in_place};
  Pace pace_;
};

}  // namespace minirt
