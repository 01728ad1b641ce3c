#include "minirt/version.h"

namespace minirt {

std::string_view version() noexcept {
  return MINIRT_VERSION;
}

}  // namespace minirt
