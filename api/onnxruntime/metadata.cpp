// What a model's file says about itself.

#include "api/onnxruntime/session.h"
#include "api/onnxruntime/table.h"

/// A copy, since it may outlive its session.
struct OrtModelMetadata {
  minirt::ModelDescription description;
  std::map<std::string, std::string> entries;
};

namespace minirt::ort {
namespace {

template <std::string ModelDescription::* kMember>
void hand_out_text(auto& slot) {
  implement(slot, [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, metadata.description.*kMember).release();
  });
}

/// Null if there are none.
char** copy_keys(const OrtModelMetadata& metadata, OrtAllocator& allocator) {
  if (metadata.entries.empty()) return nullptr;
  std::vector<Allocated<char>> keys;
  keys.reserve(metadata.entries.size());
  for (const auto& [key, value] : metadata.entries) keys.push_back(copy_text(allocator, key));
  char** list = allocate_array<char*>(allocator, keys.size()).release();
  for (std::size_t index = 0; index < keys.size(); ++index) list[index] = keys[index].release();
  return list;
}

}  // namespace

void add_metadata_functions(OrtApi& api) {
  using Metadata = OrtModelMetadata;
  implement(api.SessionGetModelMetadata, [](const OrtSession& session, Metadata*& out) {
    out = new Metadata{session.model().description(), session.model().metadata()};
  });
  release_by_delete(api.ReleaseModelMetadata);
  hand_out_text<&ModelDescription::producer_name>(api.ModelMetadataGetProducerName);
  hand_out_text<&ModelDescription::graph_name>(api.ModelMetadataGetGraphName);
  hand_out_text<&ModelDescription::domain>(api.ModelMetadataGetDomain);
  hand_out_text<&ModelDescription::doc_string>(api.ModelMetadataGetDescription);
  hand_out_text<&ModelDescription::graph_doc_string>(api.ModelMetadataGetGraphDescription);
  implement(api.ModelMetadataGetVersion, [](const Metadata& metadata, std::int64_t& out) {
    out = metadata.description.version;
  });
  implement(
      api.ModelMetadataLookupCustomMetadataMap,
      [](const Metadata& metadata, OrtAllocator& allocator, std::string_view key, char*& out) {
        const auto found = metadata.entries.find(std::string(key));
        const bool is_there = found != metadata.entries.end();
        out = is_there ? copy_text(allocator, found->second).release() : nullptr;
      });
  implement(
      api.ModelMetadataGetCustomMetadataMapKeys,
      [](const Metadata& metadata, OrtAllocator& allocator, char**& out, std::int64_t& count) {
        out = copy_keys(metadata, allocator);
        count = std::ssize(metadata.entries);
      });
}

}  // namespace minirt::ort
