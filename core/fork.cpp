#include "core/fork.h"

#include <pthread.h>

#include <utility>

namespace minirt::os {
namespace {

// These need no constructor or destructor, so a host's static Model may rely on them.
int forks_behind = 0;
std::mutex mutex_list_lock;
ForkSafeMutex* newest_mutex = nullptr;

}  // namespace

class ForkHandlers {
 public:
  ForkHandlers() noexcept {
    pthread_atfork(lock_all, unlock_all, [] {
      ++forks_behind;
      unlock_all();
    });
  }

 private:
  static void lock_all() {
    mutex_list_lock.lock();
    for (ForkSafeMutex* each = newest_mutex; each != nullptr; each = each->older_) each->lock();
  }

  static void unlock_all() {
    for (ForkSafeMutex* each = newest_mutex; each != nullptr; each = each->older_) each->unlock();
    mutex_list_lock.unlock();
  }
};

const ForkHandlers kForkHandlers;

int fork_depth() {
  return forks_behind;
}

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(mutex_list_lock);
  older_ = std::exchange(newest_mutex, this);
  if (older_ != nullptr) older_->newer_ = this;
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(mutex_list_lock);
  (newer_ != nullptr ? newer_->older_ : newest_mutex) = older_;
  if (older_ != nullptr) older_->newer_ = newer_;
}

}  // namespace minirt::os
