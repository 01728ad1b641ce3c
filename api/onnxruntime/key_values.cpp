#include "api/onnxruntime/key_values.h"

#include "api/onnxruntime/table.h"

void OrtKeyValuePairs::list() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}

namespace minirt::ort {

const char* find_entry(const Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second.c_str() : nullptr;
}

void add_key_value_functions(OrtApi& api) {
  api.CreateKeyValuePairs = [](OrtKeyValuePairs** out) { *out = new OrtKeyValuePairs; };
  api.AddKeyValuePair = [](OrtKeyValuePairs* pairs, const char* key, const char* value) {
    if (key == nullptr || value == nullptr || *key == '\0') return;
    pairs->entries[key] = value;
    pairs->list();
  };
  api.RemoveKeyValuePair = [](OrtKeyValuePairs* pairs, const char* key) {
    if (key != nullptr && pairs->entries.erase(key) > 0) pairs->list();
  };
  api.GetKeyValue = [](const OrtKeyValuePairs* pairs, const char* key) {
    return key != nullptr ? find_entry(pairs->entries, key) : nullptr;
  };
  api.GetKeyValuePairs = [](const OrtKeyValuePairs* pairs, const char* const** keys,
                            const char* const** values, std::size_t* count) {
    *keys = pairs->keys.data();
    *values = pairs->values.data();
    *count = pairs->keys.size();
  };
  release_by_delete(api.ReleaseKeyValuePairs);
}

}  // namespace minirt::ort
