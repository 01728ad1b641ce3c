#include "tools/page/drawing.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>
#include <set>

#include "minirt/log.h"
#include "tools/common/console.h"

namespace minirt::tools {
namespace {

/// Text for the inside of a label. Graphviz reads both backslashes and HTML's entities there.
std::string escaped(const std::string& text) {
  constexpr int kLongest = 60;
  const std::string whole = printable(text);
  const std::string shown = format("{:.{}}", whole, kLongest);
  std::string result;
  for (const char letter : shown) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
    if (letter == '&') result += "amp;";
  }
  return shown.size() < whole.size() ? result + "..." : result;
}

std::string label(const std::string& title, const std::string& subtitle) {
  return format("label=\"{}{}{}\"", escaped(title), subtitle.empty() ? "" : "\\n",
                escaped(subtitle));
}

std::string attributes_of(const NodeInfo& node) {
  const std::string opening = format("= {}<", node.op);
  const std::size_t begin = node.text.find(opening);
  if (begin == std::string::npos) return {};
  const std::string rest = node.text.substr(begin + opening.size());
  return rest.substr(0, rest.find(">("));
}

/// Draws the nodes, with the values that enter and leave them as captions.
template <typename Caption>
std::string draw(const std::vector<NodeInfo>& nodes, const ValueTypes& types,
                 std::string_view color, Caption caption_of) {
  std::string dot = format(
      "digraph {{\n"
      "  graph [bgcolor=transparent, ranksep=0.3, nodesep=0.2]\n"
      "  node [fontname=Helvetica, fontsize=11, shape=box, style=\"filled,rounded\", "
      "fillcolor=\"{}\"]\n"
      "  edge [fontname=Helvetica, fontsize=9, arrowsize=0.7]\n",
      color);
  std::size_t caption_count = 0;
  const auto add_caption = [&](const std::string& value, const std::string& type) {
    std::string id = format("v{}", caption_count++);
    dot += format("  {} [shape=plain, style=\"\", fontsize=10, {}]\n", id,
                  label(caption_of(value), type));
    return id;
  };

  std::map<std::string, std::string> sources;
  std::set<std::string> read_values;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& output : nodes[index].outputs) sources[output] = format("n{}", index);
    read_values.insert(nodes[index].inputs.begin(), nodes[index].inputs.end());
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const NodeInfo& node = nodes[index];
    dot += format("  n{} [{}]\n", index, label(node.op, attributes_of(node)));
    for (const std::string& input : node.inputs) {
      if (input.empty()) continue;
      const std::string type = types.contains(input) ? types.at(input) : "";
      std::string& source = sources[input];
      if (source.empty()) source = add_caption(input, type);
      const bool is_from_node = source.starts_with('n');
      dot += format("  {} -> n{} [{}]\n", source, index, label(is_from_node ? " " + type : "", ""));
    }
    for (std::size_t slot = 0; slot < node.outputs.size(); ++slot) {
      const std::string& output = node.outputs[slot];
      if (output.empty() || read_values.contains(output)) continue;
      const std::string caption = add_caption(output, node.output_types.at(slot));
      dot += format("  n{} -> {}\n", index, caption);
    }
  }
  return dot + "}\n";
}

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void fail_to_run(int error) {
  if (error == ENOENT) {
    fail(ErrorKind::WriteFailed,
         "--html needs Graphviz's `dot` on the PATH. Install the package graphviz, or use --steps");
  }
  fail(ErrorKind::WriteFailed, "cannot run Graphviz: {}", std::generic_category().message(error));
}

File temporary_file() {
  File file(std::tmpfile(), std::fclose);
  if (!file) fail(ErrorKind::WriteFailed, "cannot make a temporary file for Graphviz");
  return file;
}

std::string run_graphviz(const std::string& dot) {
  const File input = temporary_file();
  const File output = temporary_file();
  if (std::fputs(dot.c_str(), input.get()) < 0 || std::fflush(input.get()) != 0) fail_to_run(errno);
  std::rewind(input.get());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  std::string program = "dot";
  std::string option = "-Tsvg";
  const std::array<char*, 3> words = {program.data(), option.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_run(error);
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0) {
    fail(ErrorKind::WriteFailed, "Graphviz failed to lay out the rewrites");
  }

  std::fseek(output.get(), 0, SEEK_END);
  std::string svg(std::ftell(output.get()), '\0');
  std::rewind(output.get());
  svg.resize(std::fread(svg.data(), 1, svg.size(), output.get()));
  return svg;
}

}  // namespace

ValueTypes value_types(const std::vector<ValueInfo>& inputs, const Inspection& log) {
  ValueTypes types;
  const auto add = [&](const std::vector<NodeInfo>& nodes) {
    for (const NodeInfo& node : nodes) {
      for (std::size_t slot = 0; slot < node.outputs.size(); ++slot) {
        types[node.outputs[slot]] = node.output_types.at(slot);
      }
    }
  };
  for (const ValueInfo& input : inputs) types[input.name] = type_text(input);
  add(log.before);
  for (const Rewrite& rewrite : log.rewrites) add(rewrite.added);
  add(log.after);
  return types;
}

std::string graph_dot(const std::vector<NodeInfo>& nodes, const ValueTypes& types) {
  return draw(nodes, types, "#dbe9f6", [](const std::string& value) { return value; });
}

RewriteDot rewrite_dot(const Rewrite& rewrite, const ValueTypes& types) {
  std::map<std::string, std::size_t> numbers;
  const auto letter_of = [&](const std::string& value) {
    const std::size_t number = numbers.try_emplace(value, numbers.size()).first->second;
    return std::string(number / 26 + 1, static_cast<char>('a' + number % 26));
  };
  // Captions are drawn in the order of the nodes, so this gives the first letters to the inputs.
  const std::vector<NodeInfo> removed(rewrite.removed.rbegin(), rewrite.removed.rend());
  std::string before = draw(removed, types, "#fbe0dd", letter_of);
  // A result has the letter of the value that it stands for.
  for (std::size_t slot = 0; slot < rewrite.results.size() && !rewrite.removed.empty(); ++slot) {
    const auto replaced = numbers.find(rewrite.removed.front().outputs.at(slot));
    if (replaced != numbers.end()) numbers.try_emplace(rewrite.results[slot], replaced->second);
  }
  return {std::move(before), draw(rewrite.added, types, "#d9f2df", letter_of)};
}

std::vector<std::string> lay_out(const std::vector<std::string>& graphs) {
  const std::string output = run_graphviz(graphs.empty() ? "" : listed(graphs, ""));
  // Graphviz escapes these marks wherever a label has them.
  constexpr std::string_view kEnd = "</svg>";
  std::vector<std::string> pictures;
  std::size_t end = 0;
  while (pictures.size() < graphs.size()) {
    const std::size_t begin = output.find("<svg", end);
    end = output.find(kEnd, begin);
    if (end == std::string::npos) fail(ErrorKind::WriteFailed, "Graphviz left out a picture");
    pictures.push_back(output.substr(begin, end + kEnd.size() - begin));
  }
  return pictures;
}

}  // namespace minirt::tools
