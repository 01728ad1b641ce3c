#include "minirt/value_info.h"

#include "core/format.h"
#include "core/guard.h"

namespace minirt {

std::string type_text(const ValueInfo& info) try {
  const auto dimension_text = [](const Dimension& dimension) {
    if (dimension.extent) return std::to_string(*dimension.extent);
    return dimension.name.empty() ? "?" : dimension.name;
  };
  std::string text = info.is_optional ? "optional " : "";
  if (info.is_sequence) text += "sequence of ";
  if (info.is_map()) text += format("map from {} to ", info.key_dtype);
  text += dtype_name(info.dtype);
  if (info.shape) text += " (" + join(*info.shape, ",", dimension_text) + ")";
  return text;
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

}  // namespace minirt
