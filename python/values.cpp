#include "python/values.h"

#include "minirt/error.h"
#include "minirt/log.h"
#include "python/arrays.h"

namespace minirt::python {
namespace {

Tensor with_room_of(const Value& value, Tensor whole) {
  if (!value.room_axis) return whole;
  return whole.with_room(*value.room_axis, value.length);
}

nb::list zip_rows(const Tensor& scores, const Tensor& labels) {
  std::vector<nb::object> keys;
  nb::dict blank;  // Copying a dict is much quicker than growing one.
  for (std::int64_t column = 0; column < labels.size(); ++column) {
    if (labels.dtype() == DType::String) {
      keys.push_back(nb::str(labels.string_at(column).data(), labels.string_at(column).size()));
    } else {
      keys.push_back(nb::int_(labels.data<std::int64_t>()[column]));
    }
    blank[keys.back()] = nb::none();
  }
  nb::list rows;
  for (std::span rest = scores.data<float>(); rest.size() >= keys.size();
       rest = rest.subspan(keys.size())) {
    const nb::object row = nb::steal(PyDict_Copy(blank.ptr()));
    if (!row) throw nb::python_error();
    for (std::size_t column = 0; column < keys.size(); ++column) {
      if (PyDict_SetItem(row.ptr(), keys[column].ptr(), nb::float_(rest[column]).ptr()) != 0) {
        throw nb::python_error();
      }
    }
    rows.append(row);
  }
  return rows;
}

}  // namespace

Value* as_value(nb::handle object) {
  static auto* const type = reinterpret_cast<PyTypeObject*>(nb::type<Value>().ptr());
  const bool is_value = PyObject_TypeCheck(object.ptr(), type) && nb::inst_ready(object);
  return is_value ? nb::inst_ptr<Value>(object) : nullptr;
}

Tensor Borrower::array(nb::handle value, const ValueInfo& info) {
  if (const Value* wrapped = as_value(value)) {
    return with_room_of(*wrapped, array(wrapped->contents, info));
  }
  return view_for_input(arrays_.emplace_back(as_array(value, info.dtype)), info.name);
}

Tensor Borrower::map(nb::handle value, const ValueInfo& info) {
  const auto refuse = [&](const std::string& wanted) {
    throw Error(ErrorKind::InvalidInput,
                "the input '" + printable(info.name) + "' must be " + wanted);
  };
  if (!nb::isinstance<nb::dict>(value)) refuse("a dict");
  const auto table = nb::borrow<nb::dict>(value);
  for (const auto [key, unused] : table) {  // NumPy would round a float, or parse a string.
    if (info.key_dtype != DType::String && !PyIndex_Check(key.ptr()))
      refuse("a dict with integers as keys");
  }
  return Tensor::sequence({array(table.keys(), {.name = info.name, .dtype = info.key_dtype}),
                           array(table.values(), info)});
}

Tensor Borrower::input(nb::handle value, const ValueInfo& info) {
  if (value.is_none()) return {};
  if (const Value* wrapped = as_value(value)) {
    return with_room_of(*wrapped, input(wrapped->contents, info));
  }
  if (info.key_dtype != DType::Undefined) return map(value, info);
  if (!info.is_sequence) return array(value, info);
  std::vector<Tensor> items;
  for (const nb::handle item : value) items.push_back(array(item, info));
  return Tensor::sequence(std::move(items));
}

Tensor Borrower::buffer(const Value& value, const ValueInfo& info) {
  return with_room_of(value, view_for_output(arrays_.emplace_back(value.contents), info.name));
}

nb::object to_python(Tensor tensor, const ValueInfo& info) {
  if (!tensor.has_value()) return nb::none();
  if (info.labels.size() > 0) return zip_rows(tensor.cast(DType::Float32), info.labels);
  if (tensor.dtype() != DType::Sequence) return to_array(std::move(tensor));
  nb::list items;
  // They may share memory with each other, with an input or with a weight.
  for (const Tensor& item : tensor.items()) items.append(to_array(item.clone()));
  return items;
}

}  // namespace minirt::python
