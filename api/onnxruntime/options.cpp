// The options of sessions and of runs.

#include "api/onnxruntime/options.h"

#include <algorithm>
#include <memory>

#include "api/onnxruntime/table.h"
#include "api/onnxruntime/value.h"

namespace minirt::ort {
namespace {

/// As in ONNX Runtime, an entry that means nothing is kept and has no effect.
void add_session_entry(OrtSessionOptions& options, std::string_view key, std::string_view value) {
  if (key.empty()) refuse("the key of an entry is empty");
  if (key == "session.set_denormal_as_zero") options.load.flush_denormals = value == "1";
  if (key == "session.model_external_initializers_file_folder_path")
    options.load.external_data_folder = value;
  options.entries.insert_or_assign(std::string(key), value);
}

/// With no buffer, it only says how much room the value takes.
void read_session_entry(const OrtSessionOptions& options, std::string_view key, char* buffer,
                        std::size_t& room) {
  const char* found = find_entry(options.entries, key);
  if (found == nullptr) refuse("the options have no entry '" + std::string(key) + "'");
  const std::size_t needed = std::string_view(found).size() + 1;
  const bool fits = std::exchange(room, needed) >= needed;
  if (buffer == nullptr) return;
  if (!fits) refuse("the buffer is too small for the entry '" + std::string(key) + "'");
  std::copy_n(found, needed, buffer);
}

void add_entry_functions(OrtApi& api) {
  implement(api.AddSessionConfigEntry,
            [](OrtSessionOptions& options, std::string_view key, std::string_view value) {
              add_session_entry(options, key, value);
            });
  implement(api.HasSessionConfigEntry,
            [](const OrtSessionOptions& options, std::string_view key, int& out) {
              out = options.entries.contains(key) ? 1 : 0;
            });
  implement(api.GetSessionConfigEntry,
            [](const OrtSessionOptions& options, std::string_view key, char* buffer,
               std::size_t& room) { read_session_entry(options, key, buffer, room); });
  implement(api.GetSessionOptionsConfigEntries,
            [](const OrtSessionOptions& options, OrtKeyValuePairs*& out) {
              auto pairs = std::make_unique<OrtKeyValuePairs>();
              pairs->entries = options.entries;
              pairs->list();
              out = pairs.release();
            });
}

void add_initializer(OrtSessionOptions& options, std::string_view name, const OrtValue& value) {
  options.initializers.push_back(value);
  options.load.initializers.set(std::string(name), to_tensor(value));
}

/// The caller keeps its own memory until its sessions are loaded, and they then have copies.
void add_weight_functions(OrtApi& api) {
  using Names = const char* const*;
  implement(api.AddInitializer,
            [](OrtSessionOptions& options, std::string_view name, const OrtValue& value) {
              add_initializer(options, name, value);
            });
  implement(api.AddExternalInitializers, [](OrtSessionOptions& options, Names names,
                                            const OrtValue* const* values, std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      const OrtValue& value = *not_null(not_null(values)[index]);
      add_initializer(options, not_null(not_null(names)[index]), value);
    }
  });
  implement(api.AddExternalInitializersFromFilesInMemory,
            [](OrtSessionOptions& options, Names names, char* const* files,
               const std::size_t* sizes, std::size_t count) {
              for (std::size_t index = 0; index < count; ++index) {
                const Shape shape = {static_cast<std::int64_t>(not_null(sizes)[index])};
                options.load.external_files.set(
                    not_null(not_null(names)[index]),
                    Tensor::view(DType::UInt8, not_null(files)[index], shape));
              }
            });
}

void add_session_option_functions(OrtApi& api) {
  using Options = OrtSessionOptions;
  implement(api.CreateSessionOptions, [](Options*& out) { out = new Options; });
  implement(api.CloneSessionOptions,
            [](const Options& options, Options*& out) { out = new Options(options); });
  release_by_delete(api.ReleaseSessionOptions);
  implement(api.SetIntraOpNumThreads,
            [](Options& options, int count) { options.load.threads = std::max(count, 0); });
  implement(api.DisablePerSessionThreads,
            [](Options& options) { options.uses_environments_threads = true; });
  implement(api.SetSessionGraphOptimizationLevel,
            [](Options& options, int level) { options.load.optimize = level != ORT_DISABLE_ALL; });
  implement(api.SetOptimizedModelFilePath,
            [](Options& options, std::string_view path) { options.optimized_path = path; });
  implement(api.EnableProfiling,
            [](Options& options, std::string_view prefix) { options.profile_prefix = prefix; });
  implement(api.DisableProfiling, [](Options& options) { options.profile_prefix.reset(); });
  implement(api.SessionOptionsSetLoadCancellationFlag,
            [](Options& options, bool cancel) { options.cancellation.set(cancel); });
  const auto fix_dimension = [](Options& options, std::string_view name, std::int64_t extent) {
    options.load.dimensions[std::string(name)] = extent;
  };
  implement(api.AddFreeDimensionOverride, fix_dimension);
  implement(api.AddFreeDimensionOverrideByName, fix_dimension);
  accept_hints(
      api.SetSessionExecutionMode, api.SetInterOpNumThreads, api.EnableMemPattern,
      api.DisableMemPattern, api.EnableCpuMemArena, api.DisableCpuMemArena, api.SetSessionLogId,
      api.SetSessionLogVerbosityLevel, api.SetSessionLogSeverityLevel, api.SetUserLoggingFunction,
      api.SetDeterministicCompute, api.SessionOptionsSetCustomCreateThreadFn,
      api.SessionOptionsSetCustomThreadCreationOptions, api.SessionOptionsSetCustomJoinThreadFn);
}

void add_run_option_functions(OrtApi& api) {
  using Options = OrtRunOptions;
  implement(api.CreateRunOptions, [](Options*& out) { out = new Options; });
  release_by_delete(api.ReleaseRunOptions);
  implement(api.RunOptionsSetTerminate, [](Options& options) { options.termination.set(true); });
  implement(api.RunOptionsUnsetTerminate, [](Options& options) { options.termination.set(false); });
  implement(api.RunOptionsSetRunTag,
            [](Options& options, const char* tag) { options.tag = tag != nullptr ? tag : ""; });
  implement(api.RunOptionsGetRunTag,
            [](const Options& options, const char*& out) { out = options.tag.c_str(); });
  implement(api.RunOptionsSetRunLogSeverityLevel,
            [](Options& options, int level) { options.log_severity = level; });
  implement(api.RunOptionsGetRunLogSeverityLevel,
            [](const Options& options, int& out) { out = options.log_severity; });
  implement(api.RunOptionsSetRunLogVerbosityLevel,
            [](Options& options, int level) { options.log_verbosity = level; });
  implement(api.RunOptionsGetRunLogVerbosityLevel,
            [](const Options& options, int& out) { out = options.log_verbosity; });
  implement(api.AddRunConfigEntry,
            [](Options& options, std::string_view key, std::string_view value) {
              options.entries.insert_or_assign(std::string(key), value);
            });
  api.GetRunConfigEntry = [](const Options* options, const char* key) noexcept {
    return find_entry(options->entries, key);
  };
}

}  // namespace

void add_option_functions(OrtApi& api) {
  add_entry_functions(api);
  add_weight_functions(api);
  add_session_option_functions(api);
  add_run_option_functions(api);
}

}  // namespace minirt::ort
