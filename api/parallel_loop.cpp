#include "kernels/cpu/common/parallel.h"
#include "minirt/custom_operator.h"

namespace minirt {

void OperatorCall::parallel_for(std::int64_t count,
                                const std::function<void(std::int64_t)>& body) const {
  cpu::parallel_for(count, body);
}

}  // namespace minirt
