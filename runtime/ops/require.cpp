#include "graph/ops/require.h"

#include <cstring>

#include "core/dtype.h"
#include "runtime/bind/binder.h"
#include "runtime/ops/table.h"

namespace minirt {
namespace {

void bind_require(Binder& binder) {
  const View value = binder.dense(binder.input(0));
  const View condition = binder.dense(binder.input(1));
  const View result = binder.allocate(value.dtype, value.shape);
  const std::size_t bytes = byte_count(value.dtype, value.shape);
  const auto run = [bytes, count = static_cast<std::size_t>(condition.size()),
                    message = binder.attributes().text("message")](const Operands& operands) {
    if (count != 0 && std::memchr(operands.inputs[1], 0, count) != nullptr) {
      fail(ErrorKind::RunFailed, "{}", message);
    }
    std::memcpy(operands.outputs[0], operands.inputs[0], bytes);
  };
  binder.launch(Kernel{.name = "require", .run = run, .bytes = 2 * static_cast<double>(bytes)},
                {value, condition}, {result});
  binder.set_output(0, result);
}

}  // namespace

void implement_require_operator(ImplementationTable& table) {
  table[std::string(kRequireOp)] = {bind_require};
}

}  // namespace minirt
