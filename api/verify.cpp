#include "api/verify.h"

#include <algorithm>
#include <cmath>

#include "api/model_impl.h"
#include "core/format.h"

namespace minirt {
namespace {

struct Comparison {
  /// The first difference beyond the tolerance. Empty if there is none.
  std::string difference;
  double largest_error = 0;

  void compare(const std::string& name, const Tensor& found, const Tensor& expected,
               Tolerance tolerance) {
    if (found.dtype() != expected.dtype() || found.shape() != expected.shape()) {
      return note(format("'{}' is {} {}, not {} {}", name, found.dtype(), shape_text(found.shape()),
                         expected.dtype(), shape_text(expected.shape())));
    }
    if (is_floating(expected.dtype())) return compare_floats(name, found, expected, tolerance);
    for (std::int64_t index = 0; index < expected.size(); ++index) {
      if (expected.dtype() == DType::Sequence) {
        compare(name, found.items()[index], expected.items()[index], tolerance);
      } else if (exact_element(found, index) != exact_element(expected, index)) {
        return note(format("'{}' differs in element {}", name, index));
      }
    }
  }

  void note(std::string text) {
    if (difference.empty()) difference = std::move(text);
  }

 private:
  static std::string_view exact_element(const Tensor& tensor, std::int64_t index) {
    if (tensor.dtype() == DType::String) return tensor.string_at(index);
    const std::size_t size = dtype_size(tensor.dtype());
    return {static_cast<const char*>(tensor.raw_data()) + index * size, size};
  }

  void compare_floats(const std::string& name, const Tensor& found, const Tensor& expected,
                      Tolerance tolerance) {
    const Tensor wide_found = found.cast(DType::Float64);
    const Tensor wide_expected = expected.cast(DType::Float64);
    const std::span<const double> got = wide_found.data<double>();
    const std::span<const double> want = wide_expected.data<double>();
    double scale = 0;
    for (const double value : want)
      scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
    for (std::size_t index = 0; index < want.size(); ++index) {
      if (got[index] == want[index] || (std::isnan(got[index]) && std::isnan(want[index])))
        continue;
      const double error = std::abs(got[index] - want[index]);
      if (std::isfinite(error) && scale > 0) largest_error = std::max(largest_error, error / scale);
      if (error <= tolerance.absolute + tolerance.relative * scale || !difference.empty()) continue;
      note(format("'{}' has {:.7g} in element {}, not {:.7g}", name, got[index], index,
                  want[index]));
    }
  }
};

}  // namespace

Verification verify(FunctionRef<ModelGraph()> import, const TensorMap& inputs,
                    const LoadOptions& options, const OptimizerOptions& rules,
                    Tolerance tolerance) {
  // Rounded activations would turn the least difference into a whole step.
  LoadOptions exact = options;
  exact.exact_activations = true;
  exact.allow_bfloat16 = false;
  const auto run_with = [&](std::optional<std::size_t> stop_after, Inspection* log) {
    OptimizerOptions limited = rules;
    limited.stop_after = stop_after;
    limited.log = log;
    const Model::Impl model(import, exact, limited);
    TensorMap outputs = model.interface().empty_outputs();
    model.run(inputs, outputs, {.timeout = options.timeout});
    return outputs;
  };
  const TensorMap plain = run_with(0, nullptr);
  const auto compare_with = [&](std::optional<std::size_t> stop_after, Inspection* log) {
    Comparison comparison;
    try {
      for (const auto& [name, tensor] : run_with(stop_after, log))
        comparison.compare(name, tensor, plain[name], tolerance);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Timeout || error.kind() == ErrorKind::OutOfMemory) throw;
      comparison.note(error.what());
    }
    return comparison;
  };

  Inspection log;
  const Comparison whole = compare_with(rules.stop_after, &log);
  Verification verification{{}, whole.difference, log.rewrites.size(), whole.largest_error};
  if (whole.difference.empty() || log.rewrites.empty()) return verification;
  std::size_t good = 0;
  std::size_t bad = log.rewrites.size();
  while (bad - good > 1) {
    const std::size_t middle = (good + bad) / 2;
    std::string difference = compare_with(middle, nullptr).difference;
    (difference.empty() ? good : bad) = middle;
    if (!difference.empty()) verification.difference = std::move(difference);
  }
  verification.first_at_fault = log.rewrites[bad - 1];
  return verification;
}

}  // namespace minirt
