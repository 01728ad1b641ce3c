#include "api/onnxruntime/profile.h"

#include <unistd.h>

#include <ctime>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "minirt/files.h"

namespace minirt::ort {
namespace {

/// As in ONNX Runtime, so that a session that is never ended does not grow for ever.
constexpr std::size_t kMostEvents = 1'000'000;

std::string dated_name(const std::string& prefix, std::chrono::system_clock::time_point date) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(date);
  std::tm local{};
  localtime_r(&seconds, &local);
  const auto fraction = date.time_since_epoch() % std::chrono::seconds(1);
  std::ostringstream name;
  name.imbue(std::locale::classic());
  name << prefix << std::put_time(&local, "_%Y-%m-%d_%H-%M-%S_") << std::setfill('0')
       << std::setw(6) << fraction / std::chrono::microseconds(1) << ".json";
  return name.str();
}

std::string event_text(const StepProfile& step, bool is_on_gpu) {
  const auto microseconds = [](Seconds time) {
    return std::chrono::round<std::chrono::microseconds>(time).count();
  };
  nlohmann::json event = {{"cat", "Session"},
                          {"name", "model_run"},
                          {"ph", "X"},
                          {"pid", getpid()},
                          {"tid", step.thread},
                          {"ts", microseconds(step.start)},
                          {"dur", microseconds(step.duration)},
                          {"args", nlohmann::json::object()}};
  if (!step.op.empty()) {
    event["cat"] = "Node";
    event["name"] = (step.nodes.empty() ? step.op : step.nodes.front()) + "_kernel_time";
    event["args"] = {{"op_name", step.op},
                     {"provider", is_on_gpu ? "CUDAExecutionProvider" : "CPUExecutionProvider"},
                     {"kernel", step.kernel},
                     {"nodes", step.nodes}};
  }
  return event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Profile::Profile(const std::string& prefix, bool is_on_gpu)
    : is_on_gpu_(is_on_gpu), path_(dated_name(prefix, date_)) {}

Profile::~Profile() {
  try {
    end();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "minirt: %s\n", error.what());  // No status can carry it.
  }
}

std::uint64_t Profile::start_nanoseconds() const {
  return date_.time_since_epoch() / std::chrono::nanoseconds(1);
}

void Profile::run(const Model& model, const TensorMap& inputs, TensorMap& outputs,
                  RunOptions options) {
  const Seconds begin = Clock::now() - start_;
  std::vector<StepProfile> steps;
  options.profile = [&](const StepProfile& step) { steps.emplace_back(step).start += begin; };
  model.run_into(inputs, outputs, options);
  StepProfile& whole = steps.emplace_back();
  whole.start = begin;
  whole.duration = Clock::now() - start_ - begin;
  const std::scoped_lock lock(mutex_);
  if (path_.empty() || events_.size() >= kMostEvents) return;
  events_.insert(events_.end(), steps.begin(), steps.end());
}

std::string Profile::end() {
  const std::scoped_lock lock(mutex_);
  if (path_.empty()) return {};
  replace_file(path_, [&](std::ostream& stream) {
    stream << '[';
    for (const StepProfile& event : events_)
      stream << (&event == events_.data() ? "\n" : ",\n") << event_text(event, is_on_gpu_);
    stream << "\n]\n";
  });
  events_.clear();
  return std::exchange(path_, {});
}

}  // namespace minirt::ort
