#include "api/interface.h"

#include <algorithm>
#include <map>
#include <memory_resource>

#include "core/format.h"
#include "core/storage.h"
#include "graph/ops/layout.h"
#include "runtime/run/bools.h"

namespace minirt {
namespace {

/// The length of the shortest table in which a value is looked up, unchanged.
std::optional<std::int64_t> find_index_limit(const Value& input) {
  std::optional<std::int64_t> limit;
  std::vector<const Value*> pending = {&input};
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    for (const auto& [node, position] : value.uses) {
      const bool keeps_values = is_reshaping(*node) || node->op == "Cast" ||
                                node->op == "Identity" || node->op == "Slice" ||
                                node->op == "Transpose" || node->op == "Expand";
      if (keeps_values && position == 0) pending.push_back(node->output());
      if (node->op != "Gather" || position != 1 || !node->input(0)->type.shape) continue;
      const Dims& table = *node->input(0)->type.shape;
      const Dim& length = table[normalize_axis(node->attributes.integer("axis"), table.size())];
      if (length.is_constant()) limit = std::min(limit.value_or(length.value()), length.value());
    }
  }
  return limit;
}

/// What inference found, filled in from what the model declares, which may be stale.
ValueInfo output_info(const Value& value, const ValueInfo& declared) {
  ValueInfo info = value.type.to_info(declared.name);
  if (info.dtype == DType::Undefined) return declared;
  info.is_optional |= declared.is_optional;
  info.labels = declared.labels;
  if (!info.shape) info.shape = declared.shape;
  if (!info.shape || !declared.shape || info.shape->size() != declared.shape->size()) return info;
  for (std::size_t axis = 0; axis < info.shape->size(); ++axis) {
    Dimension& dimension = (*info.shape)[axis];
    if (!dimension.extent && dimension.name.empty()) dimension.name = (*declared.shape)[axis].name;
  }
  return info;
}

std::string names_of(const std::vector<ValueInfo>& values) {
  return join(values, ", ", [](const ValueInfo& info) { return info.name; });
}

/// Callers mostly keep the model's order, so `guess` spares them a hash.
std::size_t find_position(const std::string& name, std::size_t guess,
                          const std::vector<ValueInfo>& values,
                          const std::unordered_map<std::string, std::size_t>& positions,
                          std::string_view kind) {
  if (guess < values.size() && values[guess].name == name) return guess;
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  fail(ErrorKind::InvalidInput, "the model has no {0} named '{1}'; its {0}s are: {2}", kind, name,
       names_of(values));
}

bool fits_shape(const Shape& shape, const std::vector<Dimension>& expected) {
  return std::ranges::equal(shape, expected, [](std::int64_t extent, const Dimension& dimension) {
    return dimension.extent.value_or(extent) == extent;
  });
}

void check_map(const Tensor& tensor, const ValueInfo& info) {
  const auto parts = tensor.dtype() == DType::Sequence ? tensor.items() : std::span<const Tensor>();
  if (parts.size() == 2 && parts[0].dtype() == info.key_dtype && parts[1].dtype() == info.dtype &&
      parts[0].shape().size() == 1 && parts[1].shape() == parts[0].shape()) {
    return;
  }
  fail(ErrorKind::InvalidInput,
       "the input '{}' must be a {}: a sequence of its keys and its values, as two vectors of one "
       "length",
       info.name, type_text(info));
}

void check_input(const Tensor& tensor, const ValueInfo& info) {
  if (info.is_map()) return check_map(tensor, info);
  if (!tensor.has_value() && info.is_optional) return;
  const auto has_dtype = [&](const Tensor& item) { return item.dtype() == info.dtype; };
  const bool fits =
      info.is_sequence
          ? tensor.dtype() == DType::Sequence && std::ranges::all_of(tensor.items(), has_dtype)
          : has_dtype(tensor) && (!info.shape || fits_shape(tensor.shape(), *info.shape));
  if (!fits) {
    fail(ErrorKind::InvalidInput, "the input '{}' must be {}, but it is {} {}", info.name,
         type_text(info), tensor.dtype(), shape_text(tensor.shape()));
  }
  if (std::ssize(tensor.shape()) > kMaxRank) {
    fail(ErrorKind::InvalidInput, "the input '{}' has a rank beyond the limit of {}", info.name,
         kMaxRank);
  }
}

void require_separate_buffers(const TensorMap& outputs) {
  struct Buffer {
    AddressRange range;
    const std::string* name;
  };
  // On the stack for the caches of any decoder, since a repeated run allocates only its outputs.
  alignas(Buffer) std::byte stack[256 * sizeof(Buffer)];
  std::pmr::monotonic_buffer_resource memory(stack, sizeof stack);
  std::pmr::vector<Buffer> buffers(&memory);
  for (const auto& [name, tensor] : outputs) {
    if (!tensor.has_value()) continue;
    buffers.reserve(outputs.size());
    const AddressRange range = address_range(tensor);
    if (range.begin < range.end) buffers.push_back({range, &name});
  }
  std::ranges::sort(buffers, {}, [](const Buffer& buffer) { return buffer.range.begin; });
  const auto first = std::ranges::adjacent_find(buffers, &AddressRange::overlaps, &Buffer::range);
  if (first == buffers.end()) return;
  fail(ErrorKind::InvalidInput, "the buffer for the output '{}' overlaps that of another",
       *std::max(first[0].name, first[1].name));
}

}  // namespace

Interface::Interface(const Graph& graph) {
  std::map<std::string, Axis> named_axes;
  for (const Value* input : graph.inputs()) {
    ValueInfo info = input->type.to_info(input->name);
    if (is_integer(info.dtype)) info.index_limit = find_index_limit(*input);
    for (std::size_t axis = 0; info.shape && !info.is_optional && axis < info.shape->size();
         ++axis) {
      const std::string& name = (*info.shape)[axis].name;
      if (name.empty()) continue;
      const Axis here{inputs_.size(), axis};
      const auto [first, is_new] = named_axes.emplace(name, here);
      if (!is_new) tied_axes_.emplace_back(first->second, here);
    }
    input_positions_[info.name] = inputs_.size();
    inputs_.push_back(std::move(info));
  }
  for (const Value* output : graph.outputs()) {
    ValueInfo info = output_info(*output, graph.declared_outputs()[outputs_.size()]);
    output_positions_.emplace(info.name, outputs_.size());
    outputs_.push_back(std::move(info));
  }
}

std::size_t Interface::input_position(const std::string& name) const {
  return find_position(name, 0, inputs_, input_positions_, "input");
}

TensorMap Interface::empty_outputs() const {
  std::vector<TensorMap::Entry> entries;
  entries.reserve(outputs_.size());
  for (const ValueInfo& output : outputs_) entries.push_back({output.name, {}});
  return TensorMap(std::move(entries));
}

void Interface::match_inputs(const TensorMap& given, std::vector<const Tensor*>& ordered,
                             std::forward_list<Tensor>& stand_ins) const {
  static const Tensor absent;
  ordered.assign(inputs_.size(), nullptr);
  std::size_t guess = 0;
  for (const auto& [name, tensor] : given) {
    const std::size_t position = find_position(name, guess++, inputs_, input_positions_, "input");
    if (ordered[position] != nullptr)
      fail(ErrorKind::InvalidInput, "the input '{}' is given twice", name);
    const ValueInfo& info = inputs_[position];
    const bool stands_for_scalar = info.shape && info.shape->empty() && !info.is_sequence &&
                                   tensor.dtype() == info.dtype && tensor.shape().size() == 1 &&
                                   tensor.size() == 1;
    ordered[position] = stands_for_scalar ? &stand_ins.emplace_front(tensor.reshaped({})) : &tensor;
    check_input(*ordered[position], info);
    if (info.dtype == DType::Bool && has_odd_bools(tensor)) {
      ordered[position] = &stand_ins.emplace_front(with_plain_bools(*ordered[position]));
    }
  }
  std::vector<std::string> missing;
  for (std::size_t position = 0; position < inputs_.size(); ++position) {
    const ValueInfo& info = inputs_[position];
    if (ordered[position] != nullptr) continue;
    if (!info.is_optional) missing.push_back(format("'{}' of {}", info.name, type_text(info)));
    ordered[position] = &absent;
  }
  if (!missing.empty())
    fail(ErrorKind::InvalidInput, "these inputs are missing: {}", join(missing));
}

void Interface::blame_unequal_axes(const Error& error,
                                   const std::vector<const Tensor*>& inputs) const {
  if (error.kind() != ErrorKind::RunFailed) return;
  for (const auto& [first, second] : tied_axes_) {
    const std::int64_t one = inputs[first.input]->shape()[first.axis];
    const std::int64_t two = inputs[second.input]->shape()[second.axis];
    if (one == two) continue;
    fail(ErrorKind::InvalidInput, "{}; the dimension '{}' is {} in the input '{}', but {} in '{}'",
         error.what(), (*inputs_[first.input].shape)[first.axis].name, one,
         inputs_[first.input].name, two, inputs_[second.input].name);
  }
}

void Interface::match_outputs(TensorMap& given, std::vector<Tensor*>& ordered) const {
  ordered.assign(outputs_.size(), nullptr);
  std::size_t guess = 0;
  for (auto& [name, tensor] : given) {
    const std::size_t position =
        find_position(name, guess++, outputs_, output_positions_, "output");
    if (ordered[position] != nullptr)
      fail(ErrorKind::InvalidInput, "the output '{}' is given twice", name);
    ordered[position] = &tensor;
  }
  require_separate_buffers(given);
}

}  // namespace minirt
