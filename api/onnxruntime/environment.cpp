// Environments, which have the log and the settings of shared threads.

#include "api/onnxruntime/environment.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>

#include "api/onnxruntime/table.h"
#include "minirt/log.h"

namespace minirt::ort {
namespace {

/// A process has one log, which belongs to the first environment that is still there.
struct Logger {
  std::mutex mutex;
  const OrtEnv* owner = nullptr;
  /// Null for standard error.
  OrtLoggingFunction function = nullptr;
  void* context = nullptr;
  std::string id;
};

/// Never destroyed, since programs release their environment in their own static destructors.
Logger& logger() {
  static Logger& only = *new Logger;
  return only;
}

void forward_message(LogLevel level, std::string_view message) {
  static_assert(static_cast<int>(LogLevel::Warning) == ORT_LOGGING_LEVEL_WARNING);
  Logger& log = logger();
  const std::string text(message);
  const std::scoped_lock lock(log.mutex);
  if (log.owner == nullptr) return;
  if (log.function == nullptr) {
    std::fprintf(stderr, "minirt: %s\n", text.c_str());
  } else {
    log.function(log.context, static_cast<OrtLoggingLevel>(level), "minirt", log.id.c_str(), "",
                 text.c_str());
  }
}

/// Errors are statuses, so nothing is logged above a warning.
void set_log_level(int level) {
  if (level > ORT_LOGGING_LEVEL_WARNING) return set_log_callback({});
  set_log_callback(forward_message, static_cast<LogLevel>(std::max(level, 0)));
}

OrtEnv* make_environment(int level, const char* id, const OrtThreadingOptions* threading,
                         OrtLoggingFunction function = nullptr, void* context = nullptr) {
  auto environment = std::make_unique<OrtEnv>();
  if (threading != nullptr) environment->threading = *threading;
  {
    Logger& log = logger();
    const std::scoped_lock lock(log.mutex);
    if (log.owner != nullptr) return environment.release();
    log.id = id != nullptr ? id : "";
    log.owner = environment.get();
    log.function = function;
    log.context = context;
  }
  set_log_level(level);
  return environment.release();
}

void release_environment(OrtEnv* environment) {
  Logger& log = logger();
  const std::scoped_lock lock(log.mutex);
  if (log.owner == environment) log.owner = nullptr;
  delete environment;
}

}  // namespace

void add_environment_functions(OrtApi& api) {
  implement(api.CreateEnv, [](int level, const char* id, OrtEnv*& out) {
    out = make_environment(level, id, nullptr);
  });
  implement(api.CreateEnvWithCustomLogger,
            [](OrtLoggingFunction function, void* context, int level, const char* id,
               OrtEnv*& out) { out = make_environment(level, id, nullptr, function, context); });
  implement(api.CreateEnvWithGlobalThreadPools,
            [](int level, const char* id, const OrtThreadingOptions* threading, OrtEnv*& out) {
              out = make_environment(level, id, threading);
            });
  implement(api.CreateEnvWithCustomLoggerAndGlobalThreadPools,
            [](OrtLoggingFunction function, void* context, int level, const char* id,
               const OrtThreadingOptions* threading,
               OrtEnv*& out) { out = make_environment(level, id, threading, function, context); });
  implement(api.CreateEnvWithOptions, [](const OrtEnvCreationOptions& options, OrtEnv*& out) {
    out =
        make_environment(options.logging_severity_level, options.log_id, options.threading_options,
                         options.custom_logging_function, options.custom_logging_param);
  });
  implement(api.UpdateEnvWithCustomLogLevel, [](OrtEnv&, int level) { set_log_level(level); });
  api.ReleaseEnv = release_environment;

  implement(api.CreateThreadingOptions,
            [](OrtThreadingOptions*& out) { out = new OrtThreadingOptions; });
  implement(api.SetGlobalIntraOpNumThreads,
            [](OrtThreadingOptions& options, int count) { options.threads = std::max(count, 0); });
  implement(api.SetGlobalDenormalAsZero,
            [](OrtThreadingOptions& options) { options.flush_denormals = true; });
  release_by_delete(api.ReleaseThreadingOptions);

  accept_hints(api.EnableTelemetryEvents, api.DisableTelemetryEvents, api.SetLanguageProjection,
               api.SetGlobalInterOpNumThreads, api.SetGlobalSpinControl,
               api.SetGlobalIntraOpThreadAffinity, api.SetGlobalCustomCreateThreadFn,
               api.SetGlobalCustomThreadCreationOptions, api.SetGlobalCustomJoinThreadFn);
}

}  // namespace minirt::ort
