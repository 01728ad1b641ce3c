#pragma once

// What the runtime asks of a device, in terms of extents and strides. Strides count elements, and
// arrays without them are dense and row-major. Axes come as the operator has them: the device
// merges them. A problem's first output is never empty, though its inputs may be.

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "core/convert.h"
#include "core/extents.h"
#include "core/map_program.h"
#include "minirt/dtype.h"

namespace minirt {

/// Copies, and converts if the types differ. Inputs: source. Outputs: target.
struct CopyProblem {
  DType source_type;
  DType target_type;
  Extents extents;
  /// May be zero or negative. The pointer is that of the element whose indices are all 0.
  Extents source_strides;
  /// Positive, in any order; no two indices share an element.
  Extents target_strides;
  CastMode mode = {};
};

/// Runs an elementwise program. Inputs: the program's. Outputs: its result.
struct MapProblem {
  MapProgram program;
  Extents extents;
  /// Per input; 0 broadcasts. On the last axis longer than 1, each stride is 0 or 1.
  std::vector<Extents> input_strides;
};

enum class ReduceOp : std::uint8_t {
  Sum,
  Mean,
  Prod,
  Min,
  Max,
  L1,
  L2,
  SumSquare,
  LogSum,
  LogSumExp,
  ArgMin,
  ArgMax,
};

/// Inputs: x. Outputs: y, of x's type, or int64 for ArgMin and ArgMax, which reduce one axis.
/// With no axis reduced, each element is a reduction of its own.
struct ReduceProblem {
  ReduceOp op;
  DType type;
  Extents extents;
  std::vector<bool> reduced;
  bool select_last_index = false;
};

/// An array seen around one of its axes.
struct AxisSplit {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

/// Running sums or products. Inputs: x. Outputs: y.
struct ScanProblem {
  DType type;
  AxisSplit shape;
  bool exclusive = false;
  bool reverse = false;
  bool multiply = false;
};

/// Constant weights in the layout that a device's kernels read fastest.
class PackedWeights {
 public:
  virtual ~PackedWeights() = default;
};

/// y[o, j, i] = x[o, indices[j], i]. Negative indices count from the end, and one out of range is
/// an error. Inputs: x, indices (int32 or int64). Outputs: y.
struct GatherProblem {
  DType type;
  DType index_type;
  AxisSplit shape;
  std::int64_t index_count;
  /// In place of a matrix x: the packed GemmWeights that have its rows for columns.
  std::shared_ptr<const PackedWeights> packed_x = {};
};

/// For float32 and float64. Inputs: x. Outputs: y.
struct SoftmaxProblem {
  DType type;
  AxisSplit shape;
  bool logarithm = false;
};

/// Layer or RMS normalization of each row, for float32 and float64.
/// Inputs: x, then scale and bias (each a row, or null).
/// Outputs: y, then mean and inverse standard deviation (each a value per row, or null).
struct NormalizeProblem {
  DType type;
  std::int64_t rows;
  std::int64_t length;
  double epsilon;
  bool subtract_mean = true;
};

/// Elementwise work on a float32 matrix result while it is still in cache. The program's first
/// input is that result, and its others follow the kernel's own inputs. Its result is float32.
struct Epilogue {
  /// The stride of the columns is 0 or 1.
  struct Strides {
    std::int64_t row;
    std::int64_t column;
  };

  MapProgram program;
  /// For each of the other inputs. Rows are counted through all batches.
  std::vector<Strides> strides;
};

/// A batch of matrices. A batch stride of 0 broadcasts.
struct MatrixStrides {
  Extents batch;
  std::int64_t row = 0;
  std::int64_t column = 0;
};

/// A constant float32 right-hand side, to be packed.
struct GemmWeights {
  const float* data;
  std::int64_t k;
  std::int64_t n;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// c = alpha * a * b, with a of m x k and b of k x n, for float32, float64, and 32- and 64-bit
/// integers. Inputs: a, b (null if packed), then the epilogue's. Outputs: c.
struct GemmProblem {
  DType type;
  Extents batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  MatrixStrides a;
  MatrixStrides b;
  float alpha = 1;
  /// One matrix for all batches, in place of b.
  std::shared_ptr<const PackedWeights> packed_b = {};
  std::optional<Epilogue> epilogue = {};
};

/// How a window slides along one spatial axis.
struct WindowAxis {
  std::int64_t input;
  std::int64_t output;
  std::int64_t kernel;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_begin = 0;
  /// With ceil_mode, a pool's last window may reach beyond this.
  std::int64_t pad_end = 0;
};

/// Constant float32 filters in ONNX's layout (outputs, inputs / groups, kernel...), to be packed.
struct ConvWeights {
  const float* data;
  Extents shape;
  std::int64_t groups;
};

/// A convolution over any number of spatial axes, with x and y channels-last, for float32 and
/// float64. To the epilogue, rows are pixels and columns are channels.
/// Inputs: x, filters in ONNX's layout (null if packed), bias (or null), then the epilogue's.
/// Outputs: y.
struct ConvProblem {
  DType type;
  std::int64_t batch;
  std::int64_t input_channels;
  std::int64_t output_channels;
  std::int64_t groups;
  std::vector<WindowAxis> window;
  std::shared_ptr<const PackedWeights> packed_filters = {};
  std::optional<Epilogue> epilogue = {};
};

enum class PoolOp : std::uint8_t { Max, Average, AverageWithPadding, Lp };

/// Pooling over any number of spatial axes, channels-last, for float32 and float64.
/// Inputs: x. Outputs: y, then for Max the int64 indices that ONNX defines, if asked for.
struct PoolProblem {
  PoolOp op;
  DType type;
  std::int64_t batch;
  std::int64_t channels;
  std::vector<WindowAxis> window;
  std::int64_t p = 2;
  bool with_indices = false;
  bool column_major_indices = false;
};

/// softmax(scale * q * transpose(k) + mask) * v for float32, per batch and head. Each array has the
/// axes (batch, head, position, feature), with a stride of 1 on the last; the mask has (batch,
/// head, query, key), with strides of 0 where it broadcasts and 0 or 1 on the last.
/// Inputs: q, k, v, mask (float32, or null). Outputs: y.
struct AttentionProblem {
  std::int64_t batch;
  std::int64_t heads;
  /// Divides `heads`; consecutive heads share keys and values.
  std::int64_t key_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  std::int64_t value_depth;
  float scale;
  Extents q_strides;
  Extents k_strides;
  Extents v_strides;
  Extents y_strides;
  /// Empty without a mask.
  Extents mask_strides = {};
  /// If set, query i sees only the keys up to i + causal_offset.
  std::optional<std::int64_t> causal_offset = {};
  /// A query whose scores are all -inf gives zeros, where Softmax gives NaN.
  bool zero_masked_rows = false;
};

using Problem =
    std::variant<CopyProblem, MapProblem, ReduceProblem, ScanProblem, GatherProblem, SoftmaxProblem,
                 NormalizeProblem, GemmProblem, ConvProblem, PoolProblem, AttentionProblem>;

}  // namespace minirt
