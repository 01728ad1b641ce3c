// Operators that look strings or numbers up in a table that is built at load.

#include "graph/ops/classical/lookup.h"

#include <algorithm>
#include <unordered_map>

#include "core/limits.h"
#include "core/memory.h"
#include "kernels/cpu/classical/key_table.h"
#include "kernels/cpu/common/parallel.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/eager.h"
#include "runtime/run/node_setup.h"

namespace minirt {
namespace {

using cpu::KeyTable;

std::any index_keys(NodeSetup& setup) {
  return std::make_shared<const KeyTable>(setup.node().attributes.get<Tensor>("keys"));
}

void bind_lookup(Binder& binder) {
  const auto& table = *binder.state<std::shared_ptr<const KeyTable>>();
  const View x = binder.dense(binder.input(0), table->keys().dtype());
  const View values = binder.dense(binder.input(1));
  const View result = binder.allocate(values.dtype, x.shape);
  binder.launch(cpu::prepare_lookup(table, x.size(), values.dtype), {x, values}, {result});
  binder.set_output(0, result);
}

void bind_one_hot_lookup(Binder& binder) {
  const auto& table = *binder.state<std::shared_ptr<const KeyTable>>();
  const View x = binder.dense(binder.input(0), table->keys().dtype());
  const View rows = binder.allocate(DType::Float32, binder.output_shape());
  binder.launch(cpu::prepare_one_hot(table, x.size(), binder.attributes().flag("is_strict")), {x},
                {rows});
  binder.set_output(0, rows);
}

/// TfIdfVectorizer's pool, as a trie. A token goes by its place in the pool.
class NGrams {
 public:
  explicit NGrams(const Attributes& attributes)
      : tokens_(pool_of(attributes)),
        most_skips_(attributes.integer("max_skip_count")),
        counts_once_(attributes.text("mode") == "IDF") {
    const Extents& columns = attributes.integers("ngram_indexes");
    Extents starts = attributes.integers("ngram_counts");
    starts.push_back(tokens_.size());
    require(starts.front() >= 0 && std::ranges::is_sorted(starts),
            "ngram_counts does not fit the pool");
    require(
        !columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < INT32_MAX,
        "ngram_indexes is empty or out of range");
    width_ = std::ranges::max(columns) + 1;
    std::vector<float> weights(columns.size(), 1);
    if (attributes.choice("mode", {"TF", "IDF", "TFIDF"}) != 0)
      weights = attributes.get_or("weights", weights);
    require(weights.size() == columns.size(), "it needs a weight for each n-gram");

    Extents pool(tokens_.size());
    tokens_.find(tokens_.keys().raw_data(), tokens_.size(), pool.data());
    const std::int64_t shortest = attributes.integer("min_gram_length");
    const std::int64_t longest = attributes.integer("max_gram_length");
    grams_.resize(pool.size() + 1);
    Extents edges;
    std::unordered_map<std::int64_t, std::int64_t> known;
    Pace pace;
    auto column = columns.begin();
    for (std::int64_t length = 1; length < std::ssize(starts) && length <= longest; ++length) {
      for (std::int64_t start = starts[length - 1]; start < starts[length];
           start += length, ++column) {
        require(start + length <= starts[length] && column != columns.end(),
                "the pool does not fit ngram_counts and ngram_indexes");
        pace.add(length * Pace::kAllocation);
        std::int64_t node = pool[start];
        for (const std::int64_t token : std::span(pool).subspan(start + 1, length - 1)) {
          grams_[node].goes_on = true;
          const auto [entry, is_new] = known.try_emplace(edge(node, token), grams_.size());
          node = entry->second;
          if (!is_new) continue;
          edges.push_back(entry->first);
          grams_.emplace_back();
        }
        if (length >= shortest) grams_[node].column = static_cast<std::int32_t>(*column);
        grams_[node].weight = weights[column - columns.begin()];
      }
    }
    edges_ = KeyTable(attribute_tensor(std::move(edges)));
    grams_.emplace_back();
  }

  const KeyTable& tokens() const { return tokens_; }
  std::int64_t width() const { return width_; }

  void count(std::span<const std::int64_t> tokens, float* scores, Pace& pace) const {
    for (std::int64_t skips = 0; skips <= most_skips_ && skips < std::ssize(tokens); ++skips) {
      for (std::size_t start = 0; start < tokens.size(); ++start) {
        std::int64_t node = tokens[start];
        for (std::size_t next = start + skips + 1;; next += skips + 1) {
          pace.add();
          const Gram& gram = grams_[node];
          // Skipping leaves one token as it is.
          if (gram.column >= 0 && (skips == 0 || node > tokens_.size()))
            scores[gram.column] = gram.weight + (counts_once_ ? 0 : scores[gram.column]);
          if (!gram.goes_on || next >= tokens.size()) break;
          node = tokens_.size() + 1 + edges_.place_of(edge(node, tokens[next]));
        }
      }
    }
  }

 private:
  struct Gram {
    /// Where it is counted, if it is.
    std::int32_t column = -1;
    float weight = 1;
    bool goes_on = false;
  };

  static Tensor pool_of(const Attributes& attributes) {
    const Tensor pool = attribute_vector(attributes, {"pool_strings", "pool_int64s"});
    return pool.has_value() ? pool : Tensor::zeros(DType::Int64, {0});
  }

  std::int64_t edge(std::int64_t node, std::int64_t token) const {
    return node * (tokens_.size() + 1) + token;
  }

  KeyTable tokens_;
  KeyTable edges_{Tensor::zeros(DType::Int64, {0})};
  /// One for each token and for an unknown one; then one for each edge and for an unknown one.
  std::vector<Gram> grams_;
  std::int64_t width_ = 0;
  std::int64_t most_skips_;
  bool counts_once_;
};

std::any index_n_grams(NodeSetup& setup) {
  return std::make_shared<const NGrams>(setup.node().attributes);
}

void vectorize(EagerCall& call) {
  const NGrams& grams = *std::any_cast<const std::shared_ptr<const NGrams>&>(call.state);
  const DType pool_type = grams.tokens().keys().dtype();
  require((call.inputs[0]->dtype() == DType::String) == (pool_type == DType::String),
          "its input is {}, but its pool is {}", call.inputs[0]->dtype(), pool_type);
  const Tensor x = call.inputs[0]->cast(pool_type);
  Shape shape = x.shape();
  require(!shape.empty(), "it needs a row of tokens");
  const std::int64_t width = grams.width();
  const std::int64_t length = std::exchange(shape.back(), width);
  Tensor& result = call.outputs[0] = Tensor::uninitialized(DType::Float32, shape);
  float* scores = result.mutable_data<float>().data();
  const auto* tokens = static_cast<const std::byte*>(x.raw_data());
  const ChargedArray<std::int64_t> places(x.size());

  const std::int64_t rows = result.size() / width;
  const std::int64_t task_rows = divide_up(1 << 12, length + width / 32 + 1);
  cpu::parallel_for(divide_up(rows, task_rows), [&](std::int64_t task) {
    Pace pace;
    for (std::int64_t row = task * task_rows; row < std::min(rows, (task + 1) * task_rows); ++row) {
      const std::span own = places.subspan(row * length, length);
      grams.tokens().find(tokens + row * length * dtype_size(pool_type), length, own.data());
      clear_bytes(scores + row * width, width * sizeof(float));
      grams.count(own, scores + row * width, pace);
    }
  });
}

}  // namespace

void implement_lookup_operators(ImplementationTable& table) {
  table[std::string(kLookupOp)] = {.bind = bind_lookup, .setup = index_keys};
  table[std::string(kOneHotLookupOp)] = {.bind = bind_one_hot_lookup, .setup = index_keys};
  table["TfIdfVectorizer"] = {.run = vectorize, .setup = index_n_grams};
}

}  // namespace minirt
