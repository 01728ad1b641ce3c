#include "graph/custom_operator.h"

#include <map>
#include <new>

namespace minirt {

void call_user_code(FunctionRef<void()> code) {
  try {
    code();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::OutOfMemory, "the system could not allocate memory");
  } catch (const std::exception& error) {
    fail(ErrorKind::InvalidModel, "{}", error.what());
  } catch (...) {
    fail(ErrorKind::InvalidModel, "it threw something that is not a std::exception");
  }
}

TensorMap attribute_tensors(const Attributes& attributes) {
  std::vector<TensorMap::Entry> entries;
  for (const auto& [name, value] : attributes) {
    entries.push_back({name, attribute_tensor(value)});
    if (entries.back().tensor.has_value()) continue;
    fail(ErrorKind::Unsupported, "the attribute '{}' is not numbers, text or a tensor", name);
  }
  return TensorMap(std::move(entries));
}

std::vector<ValueType> apply_custom_rule(const ShapeContext& context, TensorMap attributes) {
  const CustomOperator& custom = *context.node().custom;
  for (std::size_t index = 0; index < custom.required_inputs; ++index) context.input(index);
  ShapeCall call{std::vector<TensorType>(context.input_count()), std::move(attributes)};
  // A name that the rule makes up would tie together extents that have nothing in common.
  std::map<std::string, std::optional<Dim>> symbols;
  for (std::size_t index = 0; index < context.input_count(); ++index) {
    if (!context.has_input(index)) continue;
    const ValueType& type = context.input(index);
    if (type.is_sequence || type.is_optional || type.dtype == DType::Sequence) {
      fail(ErrorKind::Unsupported, "input {} must be a tensor", index);
    }
    if (type.dtype == DType::Undefined) throw NotKnown{};
    for (const Dim& dim : context.shape(index)) {
      // A name that several extents have does not say which of them the rule means.
      std::optional<Dim>& symbol = symbols.emplace(dim.name(), dim).first->second;
      if (symbol != dim) symbol.reset();
    }
    call.inputs[index] = {type.dtype, type.to_info({}).shape.value()};
  }
  symbols.erase("");

  std::vector<TensorType> given;
  call_user_code([&] { given = custom.shape_rule(call); });
  require(given.size() >= context.outputs().size(), "it has {} outputs, but its rule gives {}",
          context.outputs().size(), given.size());
  std::vector<ValueType> types;
  for (const auto& [dtype, dimensions] : given) {
    require(dtype != DType::Sequence && dtype_size(dtype) > 0,
            "its rule gives output {} the type {}", types.size(), dtype);
    Dims shape;
    for (const auto& [extent, name] : dimensions) {
      const Dim symbol =
          symbols.contains(name) ? symbols.at(name).value_or(Dim::named(name)) : Dim::unknown();
      shape.push_back(extent ? Dim(*extent) : symbol);
    }
    types.push_back({dtype, std::move(shape)});
  }
  return types;
}

void custom_rule(ShapeContext& context) {
  const std::vector<ValueType> types =
      apply_custom_rule(context, attribute_tensors(context.attributes()));
  for (std::size_t index = 0; index < types.size(); ++index) {
    context.set_dtype(index, types[index].dtype);
    context.set_shape(index, types[index].shape.value());
  }
}

}  // namespace minirt
