#include <algorithm>

#include "graph/ops/products/einsum.h"

namespace minirt {
namespace {

constexpr std::string_view kEllipsis = "...";

/// The names of a term's axes: its letters, and for those under the ellipsis, the numbers that lead
/// up to -1. So they align at the end, and sort before the letters.
Extents axis_names(std::string_view term, std::int64_t ellipsis_rank) {
  Extents names;
  const std::size_t ellipsis = term.find(kEllipsis);
  for (std::size_t place = 0; place < term.size(); ++place) {
    if (place == ellipsis) {
      for (std::int64_t name = -ellipsis_rank; name < 0; ++name) names.push_back(name);
      place += kEllipsis.size() - 1;
      continue;
    }
    const char letter = term[place];
    require((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'),
            "the term '{}' may hold only letters and one ellipsis", term);
    names.push_back(letter);
  }
  return names;
}

std::vector<std::string_view> split_terms(std::string_view text) {
  std::vector<std::string_view> terms;
  for (std::size_t comma = text.find(','); comma != text.npos; comma = text.find(',')) {
    terms.push_back(text.substr(0, comma));
    text.remove_prefix(comma + 1);
  }
  terms.push_back(text);
  return terms;
}

void einsum_rule(ShapeContext& context) {
  const Contraction contraction = parse_einsum(context);
  context.set_shape(0, permuted(contraction.extents, contraction.output));
}

}  // namespace

Contraction parse_einsum(const ShapeContext& context) {
  std::string equation = context.attributes().text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const auto terms = split_terms(std::string_view(equation).substr(0, arrow));
  require(terms.size() == context.input_count(), "the equation has {} terms for {} inputs",
          terms.size(), context.input_count());

  struct Label {
    std::int64_t number;
    int uses = 0;
  };
  std::map<std::int64_t, Label> labels;
  Contraction result;
  std::int64_t ellipsis_rank = 0;
  for (std::size_t input = 0; input < terms.size(); ++input) {
    const Dims& shape = context.shape(input);
    const std::int64_t unnamed = std::ssize(shape) - std::ssize(axis_names(terms[input], 0));
    const Extents names = axis_names(terms[input], unnamed);
    require(names.size() == shape.size(), "the term '{}' does not fit a rank of {}", terms[input],
            shape.size());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    Extents& own = result.inputs.emplace_back();
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
      Label& label = labels.try_emplace(names[axis], std::ssize(labels)).first->second;
      if (label.uses++ == 0) result.extents.push_back(shape[axis]);
      Dim& extent = result.extents[label.number];
      const std::optional<Dim> common = broadcast(extent, shape[axis]);
      own.push_back(label.number);
      const Dim& twin = shape[std::ranges::find(own, label.number) - own.begin()];
      require(common && may_equal(twin, shape[axis]),
              "axis {} of input {} differs in length from another of its name", axis, input);
      extent = *common;
    }
  }
  require(labels.size() <= kMaxRank - 2, "the equation has too many axes");

  if (arrow == equation.npos) {
    for (const auto& [name, label] : labels) {
      if (name < 0 || label.uses == 1) result.output.push_back(label.number);
    }
    return result;
  }
  for (const std::int64_t name : axis_names(equation.substr(arrow + 2), ellipsis_rank)) {
    const auto label = labels.find(name);
    require(label != labels.end(), "the result's '{}' is repeated, or is in no input",
            static_cast<char>(name));
    result.output.push_back(label->second.number);
    labels.erase(label);
  }
  return result;
}

void define_einsum_operator(OperatorTable& table) {
  table["Einsum"] = {einsum_rule};
}

}  // namespace minirt
