#include "kernels/cpu/map/map_evaluator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "core/dtype.h"
#include "core/memory.h"
#include "kernels/cpu/map/map_steps.h"

namespace minirt::cpu {
namespace {

using Input = MapEvaluator::Input;
using Steps = std::span<const PreparedStep>;

// Intermediate values live on the stack, since a caller may be using the thread's scratch memory.
constexpr std::int64_t kScratchBytes = 40 << 10;
constexpr std::int64_t kBlockBytes = 2 << 10;
constexpr std::int64_t kVectorElements = 64;  // A multiple of every vector's lanes.
static_assert(LoweredMap::kMaxSlots * kVectorElements * sizeof(double) <= kScratchBytes);

/// Rows that are shorter than this are joined into longer ones.
constexpr std::int64_t kShortRow = 16;

/// Column by column, as the rows are short.
template <typename T>
void copy_rows(const T* source, std::int64_t source_stride, T* target, std::int64_t target_stride,
               std::int64_t rows, std::int64_t columns) {
  for (std::int64_t column = 0; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; ++row) {
      target[row * target_stride + column] = source[row * source_stride + column];
    }
  }
}

/// Writes `width` copies for each row, which beats a loop of uneven length. The next row overwrites
/// the excess.
template <int width, typename T>
void repeat_in_rows(const T* source, std::int64_t stride, T* target, std::int64_t rows,
                    std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    std::fill_n(target + row * columns, width, T{source[row * stride]});
  }
}

template <typename T>
void gather_rows(const Input& input, std::int64_t rows, std::int64_t columns, T* target) {
  const T* source = static_cast<const T*>(input.data);
  if (input.column_stride != 0)
    return copy_rows(source, input.row_stride, target, columns, rows, columns);
  if (columns <= 4) return repeat_in_rows<4>(source, input.row_stride, target, rows, columns);
  repeat_in_rows<kShortRow>(source, input.row_stride, target, rows, columns);
}

/// True if the rectangle can be read as one row.
bool is_flat(const Input& input, std::int64_t columns) {
  return input.row_stride == input.column_stride * columns;
}

/// Whether a quantizing step can take the input for a bound.
bool is_plain_bound(const Input& input) {
  return input.row_stride == 0 && input.column_stride == 0 &&
         std::abs(*static_cast<const float*>(input.data)) < 0x1p31F;
}

}  // namespace

struct MapEvaluator::Code {
  explicit Code(const MapProgram& program) : input_count(program.input_types.size()) {
    const LoweredMap lowered = lower_map(program);
    steps = prepare_steps(lowered);
    for (const MapStep& step : lowered.steps) {
      widest = std::max<std::int64_t>(widest, dtype_size(step.result_type));
    }
    quantizing_steps = with_quantizing_step(steps, input_count);
    for (std::size_t index = 0; index < input_count; ++index) {
      input_types[index] = program.input_types[index];
      input_sizes[index] = static_cast<std::int64_t>(dtype_size(input_types[index]));
      widest = std::max(widest, input_sizes[index]);
    }
    output_size = static_cast<std::int64_t>(dtype_size(program.result_type()));
    const auto temporaries = static_cast<std::int64_t>(lowered.slot_count - input_count);
    block = std::min(kBlockBytes, kScratchBytes / temporaries) / widest;
    block -= block % kVectorElements;
  }

  Input moved(const Input* inputs, std::size_t index, std::int64_t row, std::int64_t column) const {
    const Input& input = inputs[index];
    const std::int64_t offset = row * input.row_stride + column * input.column_stride;
    return {static_cast<const std::byte*>(input.data) + offset * input_sizes[index],
            input.row_stride, input.column_stride};
  }

  void* moved(const StepTarget& target, std::int64_t row, std::int64_t column) const {
    return static_cast<std::byte*>(target.data) + (row * target.row_stride + column) * output_size;
  }

  /// A value that is the same along an axis is computed once for it.
  void run_block(Steps chosen, Input* slots, const StepTarget& target, std::byte* scratch) const {
    for (const PreparedStep& step : chosen.first(chosen.size() - 1)) {
      const Input& x = slots[step.operands[0]];
      const Input& y = slots[step.operands[1]];
      const Input& z = slots[step.operands[2]];
      const std::int64_t column_stride = x.column_stride | y.column_stride | z.column_stride;
      const bool rows_differ = (x.row_stride | y.row_stride | z.row_stride) != 0;
      const std::int64_t columns = column_stride != 0 ? target.columns : 1;
      std::byte* data = scratch + (step.result - input_count) * block * widest;
      step.function(step, slots, {data, columns, rows_differ ? target.rows : 1, columns});
      slots[step.result] = {data, rows_differ ? columns : 0, column_stride};
    }
    chosen.back().function(chosen.back(), slots, target);
  }

  void run_blocks(Steps chosen, const Input* inputs, const StepTarget& target) const {
    alignas(kAlignment) std::array<std::byte, kScratchBytes> scratch;
    std::array<Input, LoweredMap::kMaxSlots> slots;
    const bool fits = target.rows * target.columns <= block;
    const std::int64_t height =
        fits ? target.rows : std::max<std::int64_t>(1, block / target.columns);
    for (std::int64_t row = 0; row < target.rows; row += height) {
      for (std::int64_t column = 0; column < target.columns; column += block) {
        for (std::size_t index = 0; index < input_count; ++index) {
          slots[index] = moved(inputs, index, row, column);
        }
        run_block(chosen, slots.data(),
                  {moved(target, row, column), target.row_stride,
                   std::min(height, target.rows - row), std::min(block, target.columns - column)},
                  scratch.data());
      }
    }
  }

  void run(const Input* inputs, const StepTarget& target) const {
    const bool quantizes = !quantizing_steps.empty() &&
                           is_plain_bound(inputs[quantizing_steps.back().bounds[0]]) &&
                           is_plain_bound(inputs[quantizing_steps.back().bounds[1]]);
    const Steps chosen = quantizes ? quantizing_steps : steps;
    if (chosen.size() > 1) return run_blocks(chosen, inputs, target);
    chosen[0].function(chosen[0], inputs, target);
  }

  /// Runs many short rows as one, with dense copies of the inputs that are not flat already.
  void run_joined(const Input* inputs, const StepTarget& target) const {
    using Buffer = std::array<std::byte, kBlockBytes + kShortRow * sizeof(double)>;
    alignas(kAlignment) std::array<Buffer, MapProgram::kMaxInputs> buffers;
    alignas(kAlignment) Buffer results;
    std::array<Input, MapProgram::kMaxInputs> joined;
    const std::int64_t height = kBlockBytes / widest / target.columns / kShortRow * kShortRow;
    for (std::int64_t row = 0; row < target.rows; row += height) {
      const std::int64_t rows = std::min(height, target.rows - row);
      for (std::size_t index = 0; index < input_count; ++index) {
        const Input input = joined[index] = moved(inputs, index, row, 0);
        if (is_flat(input, target.columns)) continue;
        joined[index] = {buffers[index].data(), 0, 1};
        if (row > 0 && input.row_stride == 0) continue;  // The buffer holds these rows already.
        visit_storage(input_types[index], [&]<typename T>(T) {
          gather_rows(input, rows, target.columns, reinterpret_cast<T*>(buffers[index].data()));
        });
      }
      const bool is_dense = target.row_stride == target.columns;
      run(joined.data(),
          {is_dense ? moved(target, row, 0) : results.data(), 0, 1, rows * target.columns});
      if (is_dense) continue;
      visit_storage(steps.back().result_type, [&]<typename T>(T) {
        copy_rows(reinterpret_cast<const T*>(results.data()), target.columns,
                  static_cast<T*>(moved(target, row, 0)), target.row_stride, rows, target.columns);
      });
    }
  }

  std::vector<PreparedStep> steps;
  std::vector<PreparedStep> quantizing_steps;
  std::size_t input_count;
  std::array<DType, MapProgram::kMaxInputs> input_types = {};
  std::array<std::int64_t, MapProgram::kMaxInputs> input_sizes = {};
  std::int64_t output_size = 0;
  /// The bytes of the largest element.
  std::int64_t widest = 1;
  /// The elements that pass through all steps together.
  std::int64_t block = 0;
};

MapEvaluator::MapEvaluator(const MapProgram& program) : code_(std::make_shared<Code>(program)) {}

void MapEvaluator::run(const Input* inputs, void* output, std::int64_t output_row_stride,
                       std::int64_t rows, std::int64_t columns) const {
  const StepTarget target{output, output_row_stride, rows, columns};
  if (rows <= 0 || columns <= 0) return;
  if (rows > 1 && output_row_stride == columns) {
    const auto flat = [columns](const Input& input) { return is_flat(input, columns); };
    if (std::all_of(inputs, inputs + code_->input_count, flat)) {
      return code_->run(inputs, {output, 0, 1, rows * columns});
    }
  }
  // Putting the results back into rows with gaps pays only for the very shortest.
  if (rows >= 4 && columns < (output_row_stride == columns ? kShortRow : kShortRow / 2))
    return code_->run_joined(inputs, target);
  code_->run(inputs, target);
}

}  // namespace minirt::cpu
