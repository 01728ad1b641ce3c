#include "core/guard.h"

#include "minirt/error.h"

namespace minirt {
namespace {

/// Copies of it share its message.
const Error kRefusal(ErrorKind::OutOfMemory, "the system could not allocate memory");

}  // namespace

void fail_to_allocate() {
  throw Error(kRefusal);
}

}  // namespace minirt
