// Loads sessions, and describes their inputs and outputs.

#include "api/onnxruntime/session.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <ostream>
#include <system_error>

#include "api/onnxruntime/environment.h"
#include "api/onnxruntime/table.h"
#include "api/onnxruntime/types.h"
#include "minirt/error.h"
#include "minirt/files.h"
#include "minirt/inspect.h"

namespace minirt::ort {
namespace {

/// Either a file or bytes.
struct Source {
  std::filesystem::path path = {};
  std::span<const std::byte> bytes = {};
};

LoadOptions load_options(const OrtEnv& environment, const OrtSessionOptions& options) {
  LoadOptions load = options.load;
  load.stop = options.cancellation.token();
  if (options.uses_environments_threads) {
    load.threads = environment.threading.threads;
    load.flush_denormals |= environment.threading.flush_denormals;
  }
  return load;
}

/// ONNX Runtime tells a file that is missing, and one that is no model, from a faulty graph.
[[noreturn]] void rethrow_for_load(const Error& error, const Source& source) {
  if (error.kind() == ErrorKind::Cancelled) throw Failure(ORT_MODEL_LOAD_CANCELED, error.what());
  if (error.kind() != ErrorKind::InvalidModel) throw error;
  std::error_code unreadable;
  if (!source.path.empty() && !std::filesystem::exists(source.path, unreadable))
    throw Failure(ORT_NO_SUCHFILE, error.what());
  // The loader's complaints about the bytes as a whole begin so.
  const std::string whole =
      source.path.empty() ? "the model: it " : source.path.string() + "': it ";
  if (std::string_view(error.what()).find(whole) <= 1)
    throw Failure(ORT_INVALID_PROTOBUF, error.what());
  throw error;
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "minirt-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make " + name);
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

void save_optimized(const Source& source, const std::filesystem::path& target,
                    const LoadOptions& load) {
  std::filesystem::path path = source.path;
  std::optional<TemporaryFolder> folder;
  if (path.empty()) {
    path = folder.emplace().path() / "model.onnx";
    replace_file(path, [&](std::ostream& stream) {
      stream.write(reinterpret_cast<const char*>(source.bytes.data()), std::ssize(source.bytes));
    });
  }
  optimize_model(path, target, {.load = load});
}

OrtSession* make_session(const OrtEnv& environment, const Source& source,
                         const OrtSessionOptions* given) {
  const OrtSessionOptions defaults;
  const OrtSessionOptions& options = given != nullptr ? *given : defaults;
  const LoadOptions load = load_options(environment, options);
  try {
    Model model = source.path.empty() ? Model::load_from_memory(source.bytes, load)
                                      : Model::load(source.path, load);
    if (!options.optimized_path.empty()) save_optimized(source, options.optimized_path, load);
    return new OrtSession{std::make_shared<Runner>(std::move(model), options)};
  } catch (const Error& error) {
    rethrow_for_load(error, source);
  }
}

Source file_source(std::string_view path) {
  if (path.empty()) throw Failure(ORT_NO_SUCHFILE, "the model's path is empty");
  return {.path = path};
}

Source memory_source(const void* bytes, std::size_t size) {
  return {.bytes = array(static_cast<const std::byte*>(bytes), size)};
}

void add_loading_functions(OrtApi& api) {
  using Options = const OrtSessionOptions*;
  implement(api.CreateSession,
            [](const OrtEnv& environment, std::string_view path, Options options,
               OrtSession*& out) { out = make_session(environment, file_source(path), options); });
  implement(api.CreateSessionFromArray, [](const OrtEnv& environment, const void* bytes,
                                           std::size_t size, Options options, OrtSession*& out) {
    out = make_session(environment, memory_source(bytes, size), options);
  });
  implement(api.CreateSessionWithPrepackedWeightsContainer,
            [](const OrtEnv& environment, std::string_view path, Options options, void*,
               OrtSession*& out) { out = make_session(environment, file_source(path), options); });
  implement(api.CreateSessionFromArrayWithPrepackedWeightsContainer,
            [](const OrtEnv& environment, const void* bytes, std::size_t size, Options options,
               void*, OrtSession*& out) {
              out = make_session(environment, memory_source(bytes, size), options);
            });
  release_by_delete(api.ReleaseSession);
}

const ValueInfo& info_at(const std::vector<ValueInfo>& infos, std::size_t index) {
  if (index < infos.size()) return infos[index];
  throw Failure(ORT_FAIL, "the index " + std::to_string(index) + " is not below " +
                              std::to_string(infos.size()));
}

/// Programs size their buffers by the file's numbers, also where inference has found none.
ValueInfo as_stated(const Model& model, ValueInfo info) {
  const std::vector<Dimension>* stated = stated_shape(model, info.name);
  if (stated == nullptr || !info.shape || stated->size() != info.shape->size()) return info;
  for (std::size_t axis = 0; axis < stated->size(); ++axis) {
    Dimension& known = (*info.shape)[axis];
    const Dimension& said = (*stated)[axis];
    if (!known.extent && (!said.name.empty() || known.name.empty())) known = said;
  }
  return info;
}

/// The three functions that describe one of a model's lists.
template <const std::vector<ValueInfo>& (Model::*kList)() const noexcept>
void describe_list(auto& count_slot, auto& name_slot, auto& type_slot) {
  implement(count_slot, [](const OrtSession& session, std::size_t& out) {
    out = (session.model().*kList)().size();
  });
  implement(name_slot,
            [](const OrtSession& session, std::size_t index, OrtAllocator& allocator, char*& out) {
              out = copy_text(allocator, info_at((session.model().*kList)(), index).name).release();
            });
  implement(type_slot, [](const OrtSession& session, std::size_t index, OrtTypeInfo*& out) {
    const Model& model = session.model();
    out = new OrtTypeInfo(declared_type(as_stated(model, info_at((model.*kList)(), index))));
  });
}

}  // namespace

void add_session_functions(OrtApi& api) {
  add_loading_functions(api);
  describe_list<&Model::inputs>(api.SessionGetInputCount, api.SessionGetInputName,
                                api.SessionGetInputTypeInfo);
  describe_list<&Model::outputs>(api.SessionGetOutputCount, api.SessionGetOutputName,
                                 api.SessionGetOutputTypeInfo);
  describe_list<&Model::overridable_inputs>(api.SessionGetOverridableInitializerCount,
                                            api.SessionGetOverridableInitializerName,
                                            api.SessionGetOverridableInitializerTypeInfo);
  // Any model takes and gives the host's memory.
  const auto on_host = [](const OrtSession&, const OrtMemoryInfo** out, std::size_t count) {
    std::ranges::fill(array(out, count), &host_memory());
  };
  implement(api.SessionGetMemoryInfoForInputs, on_host);
  implement(api.SessionGetMemoryInfoForOutputs, on_host);
  implement(api.CreateAllocator,
            [](const OrtSession& session, const OrtMemoryInfo& memory, OrtAllocator*& out) {
              out = make_allocator(session.model(), memory);
            });
  implement(api.SessionEndProfiling, [](OrtSession& session, OrtAllocator& allocator, char*& out) {
    Profile* profile = session.runner->profile();
    out = copy_text(allocator, profile != nullptr ? profile->end() : "").release();
  });
  implement(api.SessionGetProfilingStartTimeNs, [](const OrtSession& session, std::uint64_t& out) {
    const Profile* profile = session.runner->profile();
    out = profile != nullptr ? profile->start_nanoseconds() : 0;
  });
}

}  // namespace minirt::ort
