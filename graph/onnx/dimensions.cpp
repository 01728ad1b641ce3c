#include "graph/onnx/dimensions.h"

#include <algorithm>
#include <set>
#include <string>

#include "core/format.h"

namespace minirt {

void fix_dimensions(onnx::GraphProto& graph, const LoadOptions& options) {
  if (options.dimensions.empty()) return;
  std::set<std::string> names;
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    const auto stored =
        std::ranges::find(graph.initializer(), input.name(), &onnx::TensorProto::name);
    int position = -1;
    for (auto& axis :
         *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      ++position;
      // The copies outlive the name, which an extent replaces.
      for (const std::string& name : {std::string(axis.dim_param()), axis.denotation()}) {
        if (name.empty()) continue;
        names.insert(name);
        const auto fixed = options.dimensions.find(name);
        if (fixed == options.dimensions.end()) continue;
        if (axis.has_dim_value() && axis.dim_value() >= 0 && axis.dim_value() != fixed->second) {
          fail(ErrorKind::InvalidArgument, "the dimension '{}' cannot be {}: it is {} in '{}'",
               name, fixed->second, axis.dim_value(), input.name());
        }
        if (stored != graph.initializer().end() && position < stored->dims_size() &&
            stored->dims(position) != fixed->second) {
          fail(ErrorKind::InvalidArgument,
               "the dimension '{}' cannot be {} in '{}', since its default is {}", name,
               fixed->second, input.name(),
               shape_text(Shape(stored->dims().begin(), stored->dims().end())));
        }
        axis.set_dim_value(fixed->second);
      }
    }
  }
  for (const auto& [name, extent] : options.dimensions) {
    if (extent < 0)
      fail(ErrorKind::InvalidArgument, "the dimension '{}' cannot be {}", name, extent);
    if (names.contains(name) || options.allow_unused_dimensions) continue;
    fail(ErrorKind::InvalidArgument, "no input has a dimension named '{}'; the names are: {}", name,
         join(names));
  }
}

}  // namespace minirt
