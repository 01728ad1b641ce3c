#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include "core/dtype.h"
#include "kernels/cpu/map/map_steps.h"
#include "kernels/map_functions.h"
#include "kernels/map_lowering.h"

namespace minirt::cpu {
namespace {

using Input = MapEvaluator::Input;

template <typename T, typename Result, typename Function>
void for_each_element(const PreparedStep& step, const Input* slots, const StepTarget& target,
                      Function function) {
  for (std::int64_t row = 0; row < target.rows; ++row) {
    Result* results = static_cast<Result*>(target.data) + row * target.row_stride;
    const std::array inputs = {slots[step.operands[0]], slots[step.operands[1]],
                               slots[step.operands[2]]};
    for (std::int64_t column = 0; column < target.columns; ++column) {
      const auto operand = [&](int index) {
        const Input& input = inputs[index];
        const std::int64_t offset = row * input.row_stride + column * input.column_stride;
        return static_cast<const T*>(input.data)[offset];
      };
      results[column] = function(operand(0), operand(1), operand(2));
    }
  }
}

template <typename T>
void map_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  for_each_element<T, T>(step, slots, target, [&](T x, T y, T z) {
    if (scalar::divides_by_zero(step.op, x, y)) fail_division_by_zero();
    return scalar::map(step.op, x, y, z, step.alpha, step.beta);
  });
}

void power_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  for_each_element<double, double>(step, slots, target,
                                   [](double x, double y, double) { return std::pow(x, y); });
}

template <typename T>
void test_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  for_each_element<T, bool>(step, slots, target, [&](T x, T y, T) {
    return scalar::test(step.op, x, y, step.alpha, step.beta);
  });
}

void equal_strings_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  using String = const std::string*;
  const auto text = [](String string) { return string ? *string : std::string_view(); };
  for_each_element<String, bool>(step, slots, target,
                                 [&](String x, String y, String) { return text(x) == text(y); });
}

template <typename Storage>
void cast_step(const PreparedStep& step, const Input* slots, const StepTarget& target) {
  const Input& input = slots[step.operands[0]];
  const auto source_size = static_cast<std::int64_t>(dtype_size(step.operand_type));
  const std::int64_t count = input.column_stride == 0 ? 1 : target.columns;
  for (std::int64_t row = 0; row < target.rows; ++row) {
    const char* source =
        static_cast<const char*>(input.data) + row * input.row_stride * source_size;
    Storage* results = static_cast<Storage*>(target.data) + row * target.row_stride;
    if (static_cast<const void*>(source) != results) (*step.cast)(source, results, count);
    std::fill(results + count, results + target.columns, results[0]);
  }
}

}  // namespace

StepFunction scalar_step(const MapStep& step) {
  if (step.op == MapOp::Cast) {
    return visit_storage(step.result_type,
                         []<typename T>(T) -> StepFunction { return cast_step<T>; });
  }
  if (step.operand_type == DType::String) return equal_strings_step;
  if (step.op == MapOp::Pow && step.operand_type == DType::Float64) return power_step;
  return visit_arithmetic(step.operand_type, [&]<typename T>(T) -> StepFunction {
    return map_op_info(step.op).returns_bool ? test_step<T> : map_step<T>;
  });
}

}  // namespace minirt::cpu
