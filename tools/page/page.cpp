#include "tools/page/page.h"

#include <map>
#include <ostream>

#include "minirt/files.h"

namespace minirt::tools {
namespace {

// CMake wraps page.html in a raw string.
constexpr std::string_view kTemplate =
#include "page_html.inc"
    ;

}  // namespace

Pictures draw_rewrites(const Inspection& log, const ValueTypes& types) {
  constexpr std::size_t kMostNodes = 80;  // Layout takes quadratic time, and nobody reads more.
  std::vector<std::string> graphs;
  std::map<std::string, std::size_t> index_of;
  const auto add = [&](const std::string& dot, std::size_t nodes) -> std::optional<std::size_t> {
    if (nodes == 0 || nodes > kMostNodes) return {};
    const auto [place, is_new] = index_of.try_emplace(dot, graphs.size());
    if (is_new) graphs.push_back(dot);
    return place->second;
  };
  Pictures pictures;
  for (const Rewrite& rewrite : log.rewrites) {
    const RewriteDot dot = rewrite_dot(rewrite, types);
    pictures.of_rewrite.push_back(
        {add(dot.before, rewrite.removed.size()), add(dot.after, rewrite.added.size())});
  }
  pictures.svg = lay_out(graphs);
  return pictures;
}

void write_page(const std::filesystem::path& path, const std::string& data) {
  constexpr std::string_view kPlaceholder = "LOG_AS_JSON";
  const std::size_t place = kTemplate.find(kPlaceholder);
  replace_file(path, [&](std::ostream& stream) {
    stream << kTemplate.substr(0, place);
    for (const char letter : data) {
      if (letter == '<') {
        stream << "\\u003c";  // No name may end the script element.
      } else {
        stream << letter;
      }
    }
    stream << kTemplate.substr(place + kPlaceholder.size());
  });
}

}  // namespace minirt::tools
