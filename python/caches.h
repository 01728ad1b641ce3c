#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "minirt/cache.h"
#include "minirt/error.h"

namespace minirt::python {

/// A decoder's caches. No array ever views them, so nothing that a caller holds changes.
class Caches {
 public:
  /// Keeps other threads from them while a run has let go of the GIL.
  class Use {
   public:
    explicit Use(Caches& caches) : caches_(&caches) {
      caches.require_idle();
      caches.is_in_use_ = true;
    }
    ~Use() { caches_->is_in_use_ = false; }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    std::span<Cache> all() const { return caches_->caches_; }

   private:
    Caches* caches_;
  };

  Caches(const Model& model, std::int64_t capacity, std::int64_t batch)
      : caches_(make_caches(model, capacity, batch)) {
    for (const CachePair& pair : cache_pairs(model)) outputs_.insert(pair.output);
  }

  bool stands_for(const std::string& output) const { return outputs_.contains(output); }
  std::int64_t length() { return cache_length(Use(*this).all()); }
  void truncate(std::int64_t length) { truncate_caches(Use(*this).all(), length); }

 private:
  void require_idle() const {
    if (is_in_use_) throw Error(ErrorKind::InvalidArgument, "another run is using these caches");
  }

  std::vector<Cache> caches_;
  std::set<std::string> outputs_;
  bool is_in_use_ = false;
};

}  // namespace minirt::python
