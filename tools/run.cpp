// `run` and `bench`.

#include <algorithm>
#include <cmath>

#include "minirt/model.h"
#include "tools/commands.h"
#include "tools/common/console.h"
#include "tools/common/files.h"
#include "tools/common/text.h"
#include "tools/inputs.h"
#include "tools/json.h"

namespace minirt::tools {
namespace {

/// A model that has been loaded and run once.
struct Session {
  Model model;
  TensorMap inputs;
  TensorMap outputs;
  RunReport report;
};

Session load_and_run(const Arguments& arguments, const RunOptions& options) {
  RunReport report;
  const Stopwatch loading;
  Model model = Model::load(arguments.model, arguments.load);
  report.load = loading.elapsed();
  report.threads = model.threads();
  TensorMap inputs = gather_inputs(model, arguments);
  try {
    const Stopwatch running;
    TensorMap outputs = model.run(inputs, options);
    report.first_run = running.elapsed();
    return {std::move(model), std::move(inputs), std::move(outputs), report};
  } catch (const Error& error) {
    const bool may_blame_guesses = arguments.inputs.given.empty() && !inputs.empty();
    if (error.kind() != ErrorKind::RunFailed || !may_blame_guesses) throw;
    fail(error.kind(), "{}. The inputs were made up; try --dim, --shape or --input", error.what());
  }
}

/// Writes the files that the options ask for, and completes the report.
void finish(Session& session, Profile profile, const Arguments& arguments) {
  session.report.comparison = save_and_compare(session.outputs, arguments);
  if (!arguments.trace.empty()) write_trace(arguments.trace, profile);
  if (arguments.profile) session.report.profile = std::move(profile);
}

void print_report(const RunReport& report, std::string_view run_label) {
  if (report.profile) print_profile(*report.profile);
  print("Loaded in {}; {} {} on {}.", time_text(report.load), run_label,
        time_text(report.first_run), counted(report.threads, "thread"));
  if (report.comparison) print_comparison(*report.comparison);
}

/// Runs a session's model again and again, into outputs that are allocated once.
class Repeater {
 public:
  explicit Repeater(Session& session) : session_(session) {
    for (auto& [name, tensor] : session.outputs) {
      const DType dtype = tensor.dtype();
      const Shape shape = tensor.shape();
      const bool has_fixed_size =
          tensor.has_value() && dtype != DType::String && dtype != DType::Sequence;
      tensor = {};  // First, so that two copies never count towards the peak.
      if (has_fixed_size) {
        tensor = Tensor::uninitialized(dtype, shape);
      } else {
        replaced_.push_back(&tensor);
      }
    }
  }

  /// Returns the mean time of one run.
  Seconds run(std::int64_t count, const RunOptions& options) {
    const Stopwatch stopwatch;
    for (std::int64_t done = 0; done < count; ++done) {
      for (Tensor* tensor : replaced_) *tensor = {};
      session_.model.run_into(session_.inputs, session_.outputs, options);
    }
    return stopwatch.elapsed() / static_cast<double>(count);
  }

 private:
  Session& session_;
  std::vector<Tensor*> replaced_;
};

/// Warms the caches and the threads. Returns the fastest time that it saw.
Seconds warm_up(Repeater& repeater, const Arguments& arguments) {
  const Stopwatch stopwatch;
  Seconds fastest = Seconds::max();
  std::int64_t done = 0;
  do {
    fastest = std::min(fastest, repeater.run(1, arguments.run_options()));
  } while (stopwatch.elapsed().count() < arguments.seconds / 10 && ++done != arguments.runs);
  return fastest;
}

double peak_rss_bytes() {
  // getrusage would report the size of the process that launched this one, if that was larger.
  const std::string status = read_text("/proc/self/status");
  for (const std::string_view line : split(status, "\n")) {
    const std::vector<std::string_view> fields = split(line, ":k");
    if (fields[0] == "VmHWM") return parse_number<double>(fields.at(1)).value_or(0) * 1024;
  }
  return 0;
}

Timings time_runs(Repeater& repeater, const Arguments& arguments) {
  // Reading the clock takes tens of nanoseconds, so the shortest runs are timed in batches.
  constexpr Seconds kShortestSample(20e-6);
  const Seconds estimate = std::max(warm_up(repeater, arguments), Seconds(1e-9));
  const auto batch = static_cast<std::int64_t>(std::ceil(kShortestSample / estimate));
  const RunOptions options = arguments.run_options();

  Timings timings;
  std::vector<Seconds> samples;
  const Stopwatch stopwatch;
  do {
    const std::int64_t count =
        arguments.runs ? std::min(batch, *arguments.runs - timings.runs) : batch;
    samples.push_back(repeater.run(count, options));
    timings.runs += count;
  } while (arguments.runs ? timings.runs < *arguments.runs
                          : stopwatch.elapsed().count() < arguments.seconds);

  std::ranges::sort(samples);
  const auto percentile = [&](std::size_t percent) {
    return samples[(samples.size() * percent + 99) / 100 - 1];
  };
  timings.fastest = samples.front();
  timings.median = percentile(50);
  timings.p90 = percentile(90);
  timings.p99 = percentile(99);
  timings.peak_rss_bytes = peak_rss_bytes();
  return timings;
}

/// The profile of the middle one of a few runs, so that one interruption does not spoil it.
Profile typical_profile(Repeater& repeater, const Arguments& arguments) {
  std::vector<std::pair<Seconds, Profile>> trials(5);
  for (auto& [time, profile] : trials) {
    const RunOptions options = profiling_options(arguments, profile);
    if (!options.profile) return {};
    time = repeater.run(1, options);
  }
  std::ranges::sort(trials, {}, [](const auto& trial) { return trial.first; });
  return trials[trials.size() / 2].second;
}

}  // namespace

ExitCode run_command(const Arguments& arguments) {
  Profile profile;
  Session session = load_and_run(arguments, profiling_options(arguments, profile));
  finish(session, std::move(profile), arguments);

  std::vector<OutputSummary> summaries;
  for (const auto& [name, tensor] : session.outputs) {
    summaries.push_back(summarize_output(name, tensor, arguments.top));
  }
  if (arguments.json) {
    print_json(session.report, summaries);
  } else {
    for (const OutputSummary& summary : summaries) print_output(summary);
    print_report(session.report, "ran in");
  }
  return exit_code_for(session.report.comparison);
}

ExitCode bench_command(const Arguments& arguments) {
  Session session = load_and_run(arguments, arguments.run_options());
  Repeater repeater(session);
  const Timings timings = time_runs(repeater, arguments);
  finish(session, typical_profile(repeater, arguments), arguments);

  if (arguments.json) {
    print_json(session.report, timings);
  } else {
    print_report(session.report, "the first run took");
    print("Median {} over {} (fastest {}, p90 {}, p99 {}). Peak memory {}.",
          time_text(timings.median), counted(timings.runs, "run"), time_text(timings.fastest),
          time_text(timings.p90), time_text(timings.p99), size_text(timings.peak_rss_bytes));
  }
  return exit_code_for(session.report.comparison);
}

}  // namespace minirt::tools
