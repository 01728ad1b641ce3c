#include "graph/onnx/weight_source.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <random>
#include <system_error>

#include "core/extents.h"
#include "core/limits.h"
#include "core/memory.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

namespace fs = std::filesystem;

std::uint64_t parse_size(const std::string& key, const std::string& text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc{} && end == text.data() + text.size(), "its {} is '{}'", key, text);
  return number;
}

void require_bytes(std::size_t found, std::size_t needed) {
  require(found == needed, "its shape takes {} bytes, but it has {}", needed, found);
}

/// Starts each reference. It is drawn anew in each process, so that no file's own bytes have it.
const std::string& reference_mark() {
  static const std::string mark = [] {
    std::random_device device;
    std::string letters(16, '\0');
    for (char& letter : letters) letter = static_cast<char>(device());
    return letters;
  }();
  return mark;
}

void read_from(const os::InputFile& file, WeightSource::Range range, void* target) {
  try {
    file.read(range.offset, {static_cast<std::byte*>(target), range.length});
  } catch (const std::system_error& error) {
    fail(ErrorKind::InvalidModel, "its data cannot be read: {}", error.code().message());
  }
}

const Tensor* find_file(const TensorMap* files, const fs::path& location) {
  if (files == nullptr) return nullptr;
  for (const auto& [name, bytes] : *files) {
    if (fs::path(name).lexically_normal() == location.lexically_normal()) return &bytes;
  }
  return nullptr;
}

bool lies_under(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

void require_same_version(bool is_same, std::string_view what) {
  require(is_same, "{} changed while it was being read; try again once it is written", what);
}

}  // namespace

WeightSource::WeightSource(fs::path model, fs::path folder)
    : path_(std::move(model)),
      file_(std::make_unique<os::InputFile>(path_)),
      folder_(std::move(folder)) {}

void WeightSource::read(Range range, void* target) const {
  if (file_) return read_from(*file_, range, target);
  if (range.length > 0) copy_bytes(target, model_.data() + range.offset, range.length);
}

void WeightSource::append(Range range, std::string& target) const {
  target.resize(target.size() + range.length);
  read(range, target.data() + target.size() - range.length);
}

std::string WeightSource::reference(Range range) {
  return reference_mark() + std::string(reinterpret_cast<const char*>(&range), sizeof range);
}

std::optional<WeightSource::Range> WeightSource::referent(std::string_view field) {
  const std::string& mark = reference_mark();
  Range range;
  if (field.size() != mark.size() + sizeof range || !field.starts_with(mark)) return {};
  std::memcpy(&range, field.data() + mark.size(), sizeof range);
  return range;
}

Tensor WeightSource::read_raw(std::string_view raw_data, DType dtype, const Shape& shape) const {
  check_interrupt();
  const std::optional<Range> range = referent(raw_data);
  require_bytes(range ? range->length : raw_data.size(), byte_count(dtype, shape));
  if (!range) return Tensor::view(dtype, raw_data.data(), shape).clone();
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  read(*range, tensor.mutable_raw_data());
  return tensor;
}

fs::path WeightSource::locate(const std::string& location) const {
  const fs::path relative(location);
  const bool escapes =
      relative.has_root_path() || std::ranges::find(relative, "..") != relative.end();
  require(!escapes && location.find('\0') == std::string::npos,
          "its data is at '{}', outside the model's folder; a location must be relative, with no "
          "'..' in it",
          location);
  require(file_ || !folder_.empty(),
          "its data is in the file '{}', so LoadOptions::external_data_folder must be set",
          location);
  if (!folder_.empty()) return folder_ / relative;
  // A model that is a link may have left its data beside its real self.
  fs::path beside = path_.parent_path() / relative;
  if (fs::exists(beside) || !fs::is_symlink(path_)) return beside;
  return fs::exists(real_folder() / relative) ? real_folder() / relative : beside;
}

fs::path WeightSource::real_folder() const {
  std::error_code has_no_name;
  return fs::canonical(path_, has_no_name).parent_path();
}

const os::InputFile& WeightSource::open(const std::string& location) {
  if (open_file_ && location == open_location_) return *open_file_;
  fs::path path = location;
  try {
    path = locate(location);
    const fs::path real = fs::canonical(path);
    const fs::path folder = folder_.empty() ? fs::absolute(path_).parent_path() : folder_;
    // In a Hugging Face cache, the model and its data are links into one other folder.
    require(lies_under(real, fs::canonical(folder)) || lies_under(real, real_folder()),
            "its data '{}' is behind a link that leads outside the model's folder; put the file "
            "itself there",
            location);
    open_file_ = std::make_unique<os::InputFile>(real);
    open_location_ = location;
    const os::FileVersion& version = open_file_->version();
    const os::FileVersion& first = data_versions_.try_emplace(path, version).first->second;
    require_same_version(version.has_contents_of(first), "its external data");
  } catch (const std::system_error& error) {
    fail(ErrorKind::InvalidModel,
         "its external data '{}' cannot be read ({}); copy that file along with the model",
         path.string(), error.code().message());
  }
  return *open_file_;
}

Tensor WeightSource::read_external(const onnx::TensorProto& proto, DType dtype,
                                   const Shape& shape) {
  check_interrupt();
  std::map<std::string, std::string, std::less<>> entries = {{"offset", "0"}, {"length", "0"}};
  for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
  const std::size_t length = byte_count(dtype, shape);
  const std::size_t offset = parse_size("offset", entries["offset"]);
  // ONNX Runtime takes a length of 0 for none.
  if (const std::size_t stated = parse_size("length", entries["length"])) {
    require_bytes(stated, length);
  }
  if (length == 0) return Tensor::uninitialized(dtype, shape);

  require(!entries["location"].empty(), "its external data has no location");
  const Tensor* in_memory = find_file(files_in_memory_, entries["location"]);
  const os::InputFile* file = in_memory == nullptr ? &open(entries["location"]) : nullptr;
  const std::size_t available = file != nullptr ? file->version().size : in_memory->byte_size();
  require(
      offset <= available && length <= available - offset,
      "it needs {} bytes from offset {} of '{}', which is cut short at {} bytes; download it again",
      length, offset, entries["location"], available);
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  if (file != nullptr) {
    read_from(*file, {offset, length}, tensor.mutable_raw_data());
  } else {
    copy_bytes(tensor.mutable_raw_data(), in_memory->data<std::uint8_t>().data() + offset, length);
  }
  return tensor;
}

void WeightSource::require_unchanged() const {
  for (const auto& [path, version] : data_versions_) {
    require_same_version(os::FileVersion::at(path).has_contents_of(version),
                         format("its external data '{}'", path.string()));
  }
  if (!file_) return;
  // A file that was replaced is still whole, but the data beside it may be its successor's.
  require_same_version(data_versions_.empty()
                           ? !file_->has_changed()
                           : os::FileVersion::at(path_).has_contents_of(file_->version()),
                       "it");
}

std::vector<fs::path> WeightSource::paths() const {
  std::vector<fs::path> all = {path_};
  for (const auto& [path, version] : data_versions_) all.push_back(path);
  return all;
}

FileVersions WeightSource::versions() const {
  FileVersions all;
  if (file_) all.emplace_back(fs::absolute(path_), file_->version());
  for (const auto& [path, version] : data_versions_) all.emplace_back(fs::absolute(path), version);
  return all;
}

}  // namespace minirt
