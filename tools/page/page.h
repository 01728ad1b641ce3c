#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/page/drawing.h"

namespace minirt::tools {

/// The pictures of all rewrites, each distinct one once.
struct Pictures {
  /// Indices into `svg`. A side with no node, or with too many, has no picture.
  struct Pair {
    std::optional<std::size_t> before;
    std::optional<std::size_t> after;
  };

  std::vector<std::string> svg;
  std::vector<Pair> of_rewrite;
};

Pictures draw_rewrites(const Inspection& log, const ValueTypes& types);

/// Writes one self-contained HTML page, which shows the JSON in `data`.
void write_page(const std::filesystem::path& path, const std::string& data);

}  // namespace minirt::tools
