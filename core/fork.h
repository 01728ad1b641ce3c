#pragma once

// The child of a fork has its parent's memory, but only the thread that forked.

#include <mutex>

namespace minirt::os {

/// How many forks lie between this process and the one that loaded the library.
int fork_depth();

/// A mutex that a child never finds held, since a fork waits for it. Hold it briefly, and meanwhile
/// make, destroy or lock no other of its kind.
class ForkSafeMutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  friend class ForkHandlers;

  std::mutex mutex_;
  /// Its neighbours in the list of them all.
  ForkSafeMutex* newer_ = nullptr;
  ForkSafeMutex* older_ = nullptr;
};

}  // namespace minirt::os
