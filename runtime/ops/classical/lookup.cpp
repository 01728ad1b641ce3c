// Operators that look strings or numbers up in a table that is built at load.

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/limits.h"
#include "core/memory.h"
#include "graph/ops/classical/lookup.h"
#include "runtime/ops/eager.h"
#include "runtime/run/program.h"

namespace minirt {
namespace {

/// Visits the elements as text, which is equal for equal values and for all NaNs.
void for_each_key(const Tensor& tensor, FunctionRef<void(const std::string&)> visit) {
  const bool is_text = tensor.dtype() == DType::String || !tensor.has_value();
  const bool is_real = is_floating(tensor.dtype());
  const Tensor values = is_text ? tensor : tensor.cast(is_real ? DType::Float64 : DType::Int64);
  Pace pace;
  for (std::int64_t index = 0; index < values.size(); ++index) {
    pace.add(Pace::kAllocation + (is_text ? std::ssize(values.string_at(index)) : 0));
    if (is_text) {
      visit(values.string_at(index));
    } else if (is_real) {
      const double number = values.data<double>()[index];
      visit(std::isnan(number) ? "NaN" : format("{}", number + 0.0));  // -0 + 0 is 0.
    } else {
      visit(std::to_string(values.data<std::int64_t>()[index]));
    }
  }
}

std::vector<std::string> element_keys(const Tensor& tensor) {
  std::vector<std::string> keys;
  keys.reserve(tensor.size());
  for_each_key(tensor, [&](const std::string& key) { keys.push_back(key); });
  return keys;
}

using Places = std::unordered_map<std::string, std::int64_t>;

std::any index_keys(NodeSetup& setup) {
  Places places;
  std::int64_t place = 0;
  for_each_key(setup.node().attributes.get<Tensor>("keys"),
               [&](const std::string& key) { places[key] = place++; });
  return places;
}

void look_up(EagerCall& call) {
  const auto& places = std::any_cast<const Places&>(call.state);
  const auto& keys = call.node.attributes.get<Tensor>("keys");
  const bool is_strict = call.node.attributes.flag("is_strict");
  call.outputs[0] = Tensor::uninitialized(DType::Int64, call.inputs[0]->shape());
  auto result = call.outputs[0].mutable_data<std::int64_t>().begin();
  for_each_key(call.inputs[0]->cast(keys.dtype()), [&](const std::string& key) {
    const auto found = places.find(key);
    require(found != places.end() || !is_strict, "'{}' is not one of its categories", key);
    *result++ = found != places.end() ? found->second : keys.size();
  });
}

/// A trie, whose first node is the empty n-gram.
struct NGram {
  Places longer;
  /// Where it is counted, if it is.
  std::optional<std::int64_t> column;
  float weight = 1;
};

std::any index_n_grams(NodeSetup& setup) {
  const Attributes& attributes = setup.node().attributes;
  const std::vector<std::string> pool =
      element_keys(attribute_vector(attributes, {"pool_strings", "pool_int64s"}));
  const Extents& columns = attributes.integers("ngram_indexes");
  Extents starts = attributes.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  require(starts.front() >= 0 && std::ranges::is_sorted(starts),
          "ngram_counts does not fit the pool");
  require(
      !columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < INT32_MAX,
      "ngram_indexes is empty or out of range");

  std::vector<float> weights(columns.size(), 1);
  if (attributes.choice("mode", {"TF", "IDF", "TFIDF"}) != 0)
    weights = attributes.get_or("weights", weights);
  require(weights.size() == columns.size(), "it needs a weight for each n-gram");

  const std::int64_t shortest = attributes.integer("min_gram_length");
  const std::int64_t longest = attributes.integer("max_gram_length");
  std::vector<NGram> trie(1);
  auto column = columns.begin();
  for (std::int64_t length = 1; length < std::ssize(starts) && length <= longest; ++length) {
    for (std::int64_t start = starts[length - 1]; start < starts[length];
         start += length, ++column) {
      require(start + length <= starts[length] && column != columns.end(),
              "the pool does not fit ngram_counts and ngram_indexes");
      std::int64_t node = 0;
      for (const std::string& token : std::span(pool).subspan(start, length)) {
        node = trie[node].longer.try_emplace(token, trie.size()).first->second;
        if (node == std::ssize(trie)) trie.emplace_back();
      }
      if (length >= shortest) trie[node].column = *column;
      trie[node].weight = weights[column - columns.begin()];
    }
  }
  return trie;
}

void count_n_grams(const std::vector<NGram>& trie, std::span<const std::string> tokens,
                   const Attributes& attributes, std::span<float> scores, Pace& pace) {
  const std::int64_t most_skips = attributes.integer("max_skip_count");
  const bool counts_once = attributes.text("mode") == "IDF";
  for (std::int64_t skips = 0; skips <= most_skips && skips < std::ssize(tokens); ++skips) {
    for (std::size_t start = 0; start < tokens.size(); ++start) {
      const NGram* gram = &trie.front();
      for (std::size_t next = start; next < tokens.size(); next += skips + 1) {
        pace.add(Pace::kAllocation);
        const auto found = gram->longer.find(tokens[next]);
        if (found == gram->longer.end()) break;
        gram = &trie[found->second];
        const bool is_repeat = skips > 0 && next == start;  // Skipping leaves one token as it is.
        if (!gram->column || is_repeat) continue;
        scores[*gram->column] = gram->weight + (counts_once ? 0 : scores[*gram->column]);
      }
    }
  }
}

void vectorize(EagerCall& call) {
  const Attributes& attributes = call.node.attributes;
  MemoryCharge charge;
  charge.add(call.inputs[0]->size(), sizeof(std::string));
  const std::vector<std::string> tokens = element_keys(*call.inputs[0]);
  Shape shape = call.inputs[0]->shape();
  require(!shape.empty(), "it needs a row of tokens");
  const std::int64_t width = std::ranges::max(attributes.integers("ngram_indexes")) + 1;
  const std::int64_t length = std::exchange(shape.back(), width);

  Tensor& result = call.outputs[0] = Tensor::zeros(DType::Float32, shape);
  Pace pace;
  for (std::int64_t row = 0; row < result.size() / width; ++row) {
    pace.add(Pace::kAllocation);
    const std::span<float> counts = result.mutable_data<float>().subspan(row * width, width);
    count_n_grams(std::any_cast<const std::vector<NGram>&>(call.state),
                  std::span(tokens).subspan(row * length, length), attributes, counts, pace);
  }
}

}  // namespace

void implement_lookup_operators(ImplementationTable& table) {
  table[std::string(kLookupOp)] = {.run = look_up, .setup = index_keys};
  table["TfIdfVectorizer"] = {.run = vectorize, .setup = index_n_grams};
}

}  // namespace minirt
