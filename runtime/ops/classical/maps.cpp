#include "graph/ops/classical/maps.h"

#include <algorithm>
#include <numeric>

#include "core/dtype.h"
#include "graph/shape_context.h"
#include "kernels/cpu/classical/key_table.h"
#include "runtime/ops/eager.h"
#include "runtime/run/node_setup.h"

namespace minirt {
namespace {

struct Vocabulary {
  explicit Vocabulary(const Tensor& keys) : table(keys) {
    const ChargedArray<std::int64_t> places(keys.size());
    table.find(keys.raw_data(), keys.size(), places.data());
    for (std::int64_t column = 0; column < keys.size(); ++column) {
      if (places[column] != column) repeats.emplace_back(column, places[column]);
    }
  }

  cpu::KeyTable table;
  /// The columns whose key comes again, each with the one where it is found.
  std::vector<std::pair<std::int64_t, std::int64_t>> repeats;
};

std::any index_vocabulary(NodeSetup& setup) {
  const auto* keys = std::get_if<Tensor>(setup.node().attributes.find("keys"));
  return keys != nullptr ? std::make_shared<const Vocabulary>(*keys) : nullptr;
}

template <typename T>
void read_wanted(const Vocabulary& vocabulary, const Tensor& keys, const T* values, T filler,
                 std::span<T> row) {
  std::ranges::fill(row, filler);
  const ChargedArray<std::int64_t> places(keys.size());
  vocabulary.table.find(keys.raw_data(), keys.size(), places.data());
  for (std::size_t entry = 0; entry < places.size(); ++entry) {
    if (places[entry] < std::ssize(row)) row[places[entry]] = values[entry];
  }
  for (const auto& [column, source] : vocabulary.repeats) row[column] = row[source];
}

template <typename T>
void read_sorted(std::span<const std::int64_t> keys, const T* values, std::span<T> row) {
  const ChargedArray<std::int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t entry) { return keys[entry]; });
  for (std::size_t at = 0; at < order.size(); ++at) {
    require(at == 0 || keys[order[at - 1]] != keys[order[at]], "the map has the key {} twice",
            keys[order[at]]);
    row[at] = values[order[at]];
  }
}

void read_map(EagerCall& call) {
  const auto& vocabulary = std::any_cast<const std::shared_ptr<const Vocabulary>&>(call.state);
  const Value& declared = *call.node.input(0);
  // A subgraph's input may be other than it was declared.
  const std::span entries = call.inputs[0]->items();
  require(entries.size() == 2 && entries[0].dtype() == declared.type.key_dtype &&
              entries[1].dtype() == declared.type.dtype && entries[0].size() == entries[1].size(),
          "its input must be a {}", declared.type.text());
  const Tensor& keys = entries[0];
  const Tensor& values = entries[1];
  Tensor row = Tensor::uninitialized(values.dtype(),
                                     {1, vocabulary ? vocabulary->table.size() : keys.size()});
  visit_storage(row.dtype(), [&]<typename T>(T) {
    const std::span results(static_cast<T*>(row.mutable_raw_data()), row.size());
    const auto* given = static_cast<const T*>(values.raw_data());
    if (!vocabulary) return read_sorted(keys.data<std::int64_t>(), given, results);
    const void* filler = call.node.attributes.get<Tensor>("filler").raw_data();
    read_wanted(*vocabulary, keys, given, *static_cast<const T*>(filler), results);
  });
  call.outputs[0] = row.dtype() == DType::String ? row.clone() : row;
}

}  // namespace

void implement_map_operator(ImplementationTable& table) {
  table[std::string(kReadMapOp)] = {.run = read_map, .setup = index_vocabulary};
}

}  // namespace minirt
