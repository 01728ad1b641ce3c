#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace minirt::ort {

/// Does jobs on threads of its own. None stays without work, since a virtual machine such as Mono
/// does not exit while a thread that has called into it lives.
class WorkQueue {
 public:
  explicit WorkQueue(std::size_t most_threads) : threads_(most_threads) {
    shared_->is_working.resize(most_threads);
  }
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  /// Waits for all jobs. One of them may itself destroy the queue, and its thread then finishes
  /// alone.
  ~WorkQueue() {
    for (std::thread& thread : threads_) {
      if (thread.get_id() == std::this_thread::get_id()) thread.detach();
      if (thread.joinable()) thread.join();
    }
  }

  void add(std::function<void()> job) {
    const std::scoped_lock lock(shared_->mutex);
    for (std::size_t place = 0; place < threads_.size(); ++place) {
      if (shared_->is_working[place]) continue;
      if (threads_[place].joinable()) threads_[place].join();
      threads_[place] = std::thread([shared = shared_, place] { serve(*shared, place); });
      shared_->is_working[place] = true;
      break;
    }
    shared_->jobs.push_back(std::move(job));
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::deque<std::function<void()>> jobs;
    /// For each place among the threads.
    std::vector<bool> is_working;
  };

  static void serve(Shared& shared, std::size_t place) {
    while (true) {
      std::unique_lock lock(shared.mutex);
      if (shared.jobs.empty()) {
        shared.is_working[place] = false;
        return;
      }
      const std::function<void()> job = std::move(shared.jobs.front());
      shared.jobs.pop_front();
      lock.unlock();
      job();
    }
  }

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::vector<std::thread> threads_;
};

}  // namespace minirt::ort
