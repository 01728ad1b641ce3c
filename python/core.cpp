// minirt._core: the C++ API, thinly. What is particular to NumPy and ONNX Runtime is in Python.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <csignal>

#include "minirt/minirt.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace minirt {
namespace {

using InputBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using BufferBytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using OutputBytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;

template <typename Bytes>
Tensor view_bytes(int dtype, Shape shape, const Bytes& bytes) {
  Tensor tensor = Tensor::view(static_cast<DType>(dtype), bytes.data(), std::move(shape));
  if (tensor.dtype() == DType::String || tensor.byte_size() != bytes.size()) {
    throw Error(ErrorKind::InvalidArgument, "the bytes do not match the type and the shape");
  }
  return tensor;
}

OutputBytes bytes_of(const Tensor& tensor) {
  auto owner = std::make_unique<Tensor>(tensor);
  void* elements = nullptr;
  try {
    elements = owner->mutable_raw_data();
  } catch (const Error&) {  // An item of a sequence may share a weight's memory.
    *owner = tensor.clone();
    elements = owner->mutable_raw_data();
  }
  const auto destroy = [](void* held) noexcept { delete static_cast<Tensor*>(held); };
  return {elements, {tensor.byte_size()}, nb::capsule(owner.release(), destroy)};
}

std::vector<std::string> strings_of(const Tensor& tensor) {
  std::vector<std::string> strings(tensor.size());
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    strings[index] = tensor.string_at(index);
  }
  return strings;
}

/// While one exists, Ctrl-C requests a stop and then reaches Python's handler as usual. Only the
/// main thread makes one.
class InterruptScope {
 public:
  explicit InterruptScope(std::stop_source& stop) {
    stop_ = &stop;
    sigaction(SIGINT, nullptr, &outer_);
    struct sigaction action = outer_;
    action.sa_handler = handle;
    sigaction(SIGINT, &action, nullptr);
  }
  ~InterruptScope() {
    sigaction(SIGINT, &outer_, nullptr);
    stop_ = nullptr;
    while (running_handlers_ > 0) {  // One on another thread may still hold the source.
    }
  }
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  static void handle(int /*signal*/) {
    ++running_handlers_;
    // The library only polls its token, so this runs no callback and just sets a flag.
    if (std::stop_source* stop = stop_) stop->request_stop();
    PyErr_SetInterrupt();
    --running_handlers_;
  }

  static inline std::atomic<std::stop_source*> stop_;
  static inline std::atomic<int> running_handlers_;
  struct sigaction outer_ = {};
};

std::vector<Tensor> run(const Model& model,
                        const std::vector<std::pair<std::string, Tensor>>& named_inputs,
                        const std::vector<std::string>& output_names,
                        const std::vector<Tensor>& buffers, const std::stop_source* cancellation,
                        bool is_interruptible) {
  TensorMap inputs;
  TensorMap outputs;
  for (const auto& [name, tensor] : named_inputs) inputs.set(name, tensor);
  for (const std::string& name : output_names) outputs.set(name, {});
  for (std::size_t index = 0; index < buffers.size(); ++index)
    outputs.set(output_names.at(index), buffers[index]);

  std::stop_source stop;
  const std::stop_callback forward(
      cancellation != nullptr ? cancellation->get_token() : std::stop_token(),
      [&] { stop.request_stop(); });
  try {
    std::optional<InterruptScope> interrupts;
    if (is_interruptible) interrupts.emplace(stop);
    const nb::gil_scoped_release unlocked;
    model.run_into(inputs, outputs, {.stop = stop.get_token()});
  } catch (const Error&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
  std::vector<Tensor> results;
  results.reserve(output_names.size());
  for (const std::string& name : output_names) results.push_back(outputs[name]);
  return results;
}

Model load(const std::filesystem::path& path, const LoadOptions& options) {
  const nb::gil_scoped_release unlocked;
  return Model::load(path, options);
}

Model load_from_memory(const nb::bytes& bytes, const LoadOptions& options) {
  const std::span contents(static_cast<const std::byte*>(bytes.data()), bytes.size());
  const nb::gil_scoped_release unlocked;
  return Model::load_from_memory(contents, options);
}

void bind_values(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::init<>())
      .def_static("view", view_bytes<InputBytes>, "dtype"_a, "shape"_a, "bytes"_a.noconvert(),
                  nb::keep_alive<0, 3>())
      .def_static("writable_view", view_bytes<BufferBytes>, "dtype"_a, "shape"_a,
                  "bytes"_a.noconvert(), nb::keep_alive<0, 3>())
      .def("with_room", &Tensor::with_room, nb::keep_alive<0, 1>())
      .def_static("from_strings", Tensor::strings)
      .def_static("from_items", Tensor::sequence, nb::keep_alive<0, 1>())
      .def_prop_ro("dtype", [](const Tensor& tensor) { return static_cast<int>(tensor.dtype()); })
      .def_prop_ro("shape", [](const Tensor& tensor) { return tensor.shape(); })
      .def("bytes", bytes_of)
      .def("strings", strings_of)
      .def("items", [](const Tensor& tensor) {
        return std::vector<Tensor>(tensor.items().begin(), tensor.items().end());
      });
  nb::class_<Dimension>(module, "Dimension")
      .def_ro("extent", &Dimension::extent)
      .def_ro("name", &Dimension::name);
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("dtype", [](const ValueInfo& info) { return static_cast<int>(info.dtype); })
      .def_ro("shape", &ValueInfo::shape)
      .def_ro("is_sequence", &ValueInfo::is_sequence)
      .def_ro("is_optional", &ValueInfo::is_optional)
      .def_ro("labels", &ValueInfo::labels);
}

void bind_model(nb::module_& module) {
  nb::class_<std::stop_source>(module, "Cancellation")
      .def(nb::init<>())
      .def("request", [](std::stop_source& source) { source.request_stop(); })
      .def_prop_ro("requested",
                   [](const std::stop_source& source) { return source.stop_requested(); });
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<>())
      .def_rw("threads", &LoadOptions::threads)
      .def_rw("device", &LoadOptions::device)
      .def_rw("optimize", &LoadOptions::optimize)
      .def_rw("allow_newer_opsets", &LoadOptions::allow_newer_opsets)
      .def_rw("flush_denormals", &LoadOptions::flush_denormals)
      .def_rw("allow_tf32", &LoadOptions::allow_tf32);
  nb::class_<ModelDescription>(module, "ModelDescription")
      .def_ro("producer_name", &ModelDescription::producer_name)
      .def_ro("domain", &ModelDescription::domain)
      .def_ro("version", &ModelDescription::version)
      .def_ro("doc_string", &ModelDescription::doc_string)
      .def_ro("graph_name", &ModelDescription::graph_name)
      .def_ro("graph_doc_string", &ModelDescription::graph_doc_string);
  nb::class_<Model>(module, "Model")
      .def_static("load", load)
      .def_static("load_from_memory", load_from_memory)
      .def("inputs", [](const Model& model) { return model.inputs(); })
      .def("overridable_inputs", [](const Model& model) { return model.overridable_inputs(); })
      .def("threads", &Model::threads)
      .def("outputs", [](const Model& model) { return model.outputs(); })
      .def("metadata", [](const Model& model) { return model.metadata(); })
      .def("description", [](const Model& model) { return model.description(); })
      .def("run", run, "inputs"_a, "output_names"_a, "buffers"_a, "cancellation"_a.none(),
           "is_interruptible"_a);
}

/// Raises the class of the module that matches an Error's kind.
void translate_error(const std::exception_ptr& thrown, void* module) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const ErrorKind kind = error.kind();
    const char* name = "Error";
    if (kind == ErrorKind::InvalidArgument || kind == ErrorKind::InvalidInput)
      name = "InvalidArgument";
    if (kind == ErrorKind::DeviceUnavailable) name = "DeviceUnavailable";
    PyErr_SetString(nb::handle(static_cast<PyObject*>(module)).attr(name).ptr(), error.what());
  }
}

void bind_errors(nb::module_& module) {
  const auto add = [&](const std::string& name, nb::handle base) {
    const std::string qualified = "minirt._core." + name;
    module.attr(name.c_str()) =
        nb::steal(PyErr_NewException(qualified.c_str(), base.ptr(), nullptr));
  };
  add("Error", PyExc_RuntimeError);
  add("InvalidArgument", module.attr("Error"));
  add("DeviceUnavailable", module.attr("Error"));
  nb::register_exception_translator(translate_error, module.ptr());
}

}  // namespace
}  // namespace minirt

NB_MODULE(_core, module) {
  module.def("version", minirt::version);
  minirt::bind_errors(module);
  minirt::bind_values(module);
  minirt::bind_model(module);
}
