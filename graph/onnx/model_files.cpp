#include "graph/onnx/model_files.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <system_error>

#include "core/format.h"
#include "core/os_files.h"
#include "graph/onnx/protos.h"

namespace minirt {
namespace {

namespace fs = std::filesystem;

/// Programs choose a model's format by its name, as onnx.load does.
void require_binary_name(const fs::path& path) {
  std::string found = path.extension().string();
  for (char& letter : found) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  if (found.empty() || found == ".onnx" || found == ".pb" || found == ".tmp") return;
  fail(ErrorKind::InvalidArgument,
       "cannot write '{}': minirt writes ONNX's binary format, so end the name in .onnx",
       path.string());
}

std::string data_name(const fs::path& model, int number) {
  return model.filename().string() + (number == 0 ? ".data" : format(".{}.data", number));
}

bool is_data_name(const fs::path& model, const std::string& name) {
  const std::string stem = model.filename().string() + ".";
  if (!name.starts_with(stem)) return false;
  int number = 0;
  std::from_chars(name.data() + stem.size(), name.data() + name.size(), number);
  return name == data_name(model, number);
}

/// One that no file has, beside the model or its link: the model that is being replaced must stay
/// whole until its successor is.
std::string free_data_name(const fs::path& path, const fs::path& target) {
  for (int number = 0;; ++number) {
    std::string name = data_name(target, number);
    const auto is_taken = [&](const fs::path& model) {
      return fs::exists(fs::symlink_status(model.parent_path() / name));
    };
    if (!is_taken(path) && !is_taken(target)) return name;
  }
}

/// Calls `visit(proto)` if the file is a model. Its weights are not read.
template <typename Visit>
void visit_model(const fs::path& path, Visit visit) {
  try {
    google::protobuf::Arena arena;
    visit(parse_model(WeightSource(path, {}), arena));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::InvalidModel) throw;
  }
}

bool is_same_file(const fs::path& left, const fs::path& right) {
  std::error_code missing;
  return fs::equivalent(left, right, missing);
}

/// The data files that were written for the model at `target`, and that no other is seen to need.
std::set<fs::path> own_data_files(const fs::path& target, const std::vector<fs::path>& sources) {
  std::set<fs::path> files;
  // Under another name, a hard link to it lives on.
  if (!fs::is_regular_file(target) || fs::hard_link_count(target) > 1) return files;
  try {
    visit_model(target, [&](const onnx::ModelProto& model) {
      for (const onnx::TensorProto& weight : model.graph().initializer()) {
        for (const auto& entry : weight.external_data()) {
          if (entry.key() != "location" || !is_data_name(target, entry.value())) continue;
          files.insert(target.parent_path() / entry.value());
        }
      }
    });
    if (files.empty()) return files;
    for (const fs::path& source : sources) {
      if (is_same_file(sources.front(), target)) break;
      std::erase_if(files, [&](const fs::path& file) { return is_same_file(file, source); });
    }
    for (const fs::path& neighbour : fs::directory_iterator(target.parent_path())) {
      const std::string name = neighbour.filename().string();
      const bool may_be_model = name.find(".onnx") != std::string::npos && !name.ends_with("data");
      if (!may_be_model || !fs::is_regular_file(neighbour) || is_same_file(neighbour, target)) {
        continue;
      }
      visit_model(neighbour, [&](const onnx::ModelProto& model) {
        const std::string bytes = model.SerializeAsString();
        std::erase_if(files, [&](const fs::path& file) {
          return bytes.find(file.filename().string()) != std::string::npos;
        });
      });
    }
  } catch (const std::system_error&) {
    return {};  // A model that cannot be read may need them.
  }
  return files;
}

/// The larger ones go to `data`, if there is such a file.
void add_weights(onnx::GraphProto& graph, const NamedTensors& weights, const os::AtomicFile* data,
                 const std::string& location) {
  constexpr std::size_t kLeastExternal = 1024;
  constexpr std::int64_t kPage = 4096;
  std::int64_t offset = 0;
  for (const auto& [name, tensor] : weights) {
    onnx::TensorProto& exported = *graph.add_initializer();
    exported.set_name(name);
    export_tensor(tensor, exported);
    if (data == nullptr || exported.raw_data().size() < kLeastExternal) continue;
    const std::unique_ptr<std::string> bytes(exported.release_raw_data());
    add_external_entry(exported, "location", location);
    add_external_entry(exported, "offset", std::to_string(offset));
    add_external_entry(exported, "length", std::to_string(bytes->size()));
    const std::int64_t padded = round_up(std::ssize(*bytes), kPage);
    data->write(*bytes);
    data->write(std::string(padded - bytes->size(), '\0'));
    offset += padded;
  }
}

void replace_files(onnx::ModelProto& proto, const NamedTensors& weights, const fs::path& path,
                   bool needs_data_file, const std::vector<fs::path>& source_files) {
  const fs::path target = fs::absolute(os::link_target(path));
  const std::set<fs::path> outdated = own_data_files(target, source_files);
  const std::string location = needs_data_file ? free_data_name(path, target) : "";
  std::optional<os::AtomicFile> data;
  if (needs_data_file) data.emplace(target.parent_path() / location, target);
  add_weights(*proto.mutable_graph(), weights, data ? &*data : nullptr, location);
  if (proto.ByteSizeLong() > INT_MAX)
    fail(ErrorKind::WriteFailed, "the graph is over ONNX's limit of 2 GB");
  os::AtomicFile file(path);
  file.write(proto.SerializeAsString());

  std::error_code ignored;
  if (data) data->commit();
  try {
    file.commit();
  } catch (const std::system_error&) {
    if (data) fs::remove(target.parent_path() / location, ignored);
    throw;
  }
  // One that was missing may have given its name to the new one.
  for (const fs::path& old : outdated) {
    if (old.filename() != location) fs::remove(old, ignored);
  }
}

}  // namespace

void write_model(onnx::ModelProto& proto, const NamedTensors& weights, const fs::path& path,
                 std::size_t most_embedded_bytes, const std::vector<fs::path>& source_files) {
  require_binary_name(path);
  std::size_t total = 0;
  for (const auto& [name, tensor] : weights) total += tensor.byte_size();
  try {
    replace_files(proto, weights, path, total > most_embedded_bytes, source_files);
  } catch (const std::system_error& error) {
    fail(ErrorKind::WriteFailed, "cannot write '{}': {}", path.string(), error.code().message());
  }
}

}  // namespace minirt
