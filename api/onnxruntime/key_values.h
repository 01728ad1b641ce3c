#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace minirt::ort {

using Entries = std::map<std::string, std::string, std::less<>>;

/// Null if there is no such key.
const char* find_entry(const Entries& entries, std::string_view key);

}  // namespace minirt::ort

struct OrtKeyValuePairs {
  minirt::ort::Entries entries = {};
  /// Point into the entries. Call list() after each change.
  std::vector<const char*> keys = {};
  std::vector<const char*> values = {};

  void list();
};
