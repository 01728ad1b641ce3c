#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "minirt/model.h"

namespace minirt::ort {

/// Times the runs of a session, for a trace with the events and names that ONNX Runtime's has.
class Profile {
 public:
  Profile(const std::string& prefix, bool is_on_gpu);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  /// Writes the file, if end() has not.
  ~Profile();

  /// Since 1970.
  std::uint64_t start_nanoseconds() const;

  /// As Model::run_into. Any number of threads may call it.
  void run(const Model& model, const TensorMap& inputs, TensorMap& outputs, RunOptions options);

  /// Writes the file and returns its name, or else nothing if that was done before.
  std::string end();

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::system_clock::time_point date_ = std::chrono::system_clock::now();
  Clock::time_point start_ = Clock::now();
  bool is_on_gpu_;
  std::mutex mutex_;
  /// Empty once it has ended.
  std::string path_;
  /// Timed from start_. One with no operator is a whole run.
  std::vector<StepProfile> events_;
};

}  // namespace minirt::ort
