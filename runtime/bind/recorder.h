#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/bind/call.h"
#include "runtime/bind/placement.h"
#include "runtime/bind/plan.h"
#include "runtime/bind/view.h"

namespace minirt {

/// A piece of memory, before it has been given its place.
struct Buffer {
  /// A row-major array of the extents `stored`, whose first entries along `axis` are in use.
  struct Room {
    Extents stored;
    std::size_t axis;
    std::int64_t length;
  };

  std::size_t bytes = 0;
  std::optional<Room> room = {};
  /// An input whose memory is that of an output.
  bool is_overwritten = false;
  /// Set from the start for an input or a constant, and for the others by planning.
  std::optional<Location> location = {};
  /// For a constant, whose elements can be read at bind.
  Tensor constant = {};
  /// A buffer that was made later, and that this one is a part of.
  BufferId parent = kNoBuffer;
  std::size_t parent_offset = 0;

  std::optional<StepId> last_writer = {};
  /// Since the last write.
  std::vector<StepId> readers = {};
  /// Recent copies in other layouts or types: what was copied, and the copy.
  std::vector<std::pair<View, View>> copies = {};
};

/// A step, before its operands have been given their places.
struct RecordedStep {
  /// What allows its output to share memory with an input.
  enum class Kind {
    Other,
    /// Each element of the output comes from the inputs' elements of the same index.
    Elementwise,
    Copy,
    /// A copy that is made only so that the source is not changed.
    Handover
  };

  Kernel kernel;
  const Node* node;
  /// The inputs, the outputs and the workspace.
  std::vector<View> operands;
  std::size_t input_count;
  std::vector<StepId> dependencies = {};
  bool is_on_device = false;
  Kind kind = Kind::Other;
};

/// Collects a segment's buffers and steps, and how the steps depend on each other.
class Recorder {
 public:
  explicit Recorder(Placement* device = nullptr) : device_(device) {}

  /// Null for the CPU.
  Placement* device() const { return device_; }

  View add_input(const Argument& input, std::size_t index);
  /// An operand that is no array, but tells a kernel of one.
  View add_note(Location location);
  /// Notes that the input's memory is also an output's.
  void mark_overwritten(const View& input);
  bool overwrites_inputs() const { return overwrites_inputs_; }
  View add_constant(const Tensor& tensor);
  /// Dense, with its axes laid out in `order`.
  View allocate(DType dtype, const Extents& shape, const Extents& order);
  /// Row-major, with any room that is asked for.
  View allocate_with_room(DType dtype, const Extents& shape, std::optional<Tensor::Room> room);
  /// The room that the view could grow into, if it is the start of a buffer that has some.
  std::optional<Tensor::Room> room_of(const View& view) const;
  /// Whether the view covers all that is in use of its buffer.
  bool is_whole(const View& view) const;

  void launch(Kernel kernel, std::vector<View> inputs, std::span<const View> outputs);

  /// Makes the producer of `part` write straight into `place`, if both are laid out alike.
  bool try_embed(const View& part, const View& place);
  /// Makes the producer of `view` write straight to a location, if it is the whole of a buffer
  /// that is laid out as the array there is.
  bool try_pin(const View& view, Location location, std::optional<Tensor::Room> room);

  /// The node that the next steps belong to.
  void set_node(const Node* node) { node_ = node; }
  /// While set, buffers are constants, and kernels run at once.
  void set_immediate(bool is_immediate) { is_immediate_ = is_immediate; }
  bool is_immediate() const { return is_immediate_; }
  /// The elements of a dense view of a constant.
  Tensor read(const View& view) const;

  std::vector<Buffer>& buffers() { return buffers_; }
  std::vector<RecordedStep>& steps() { return steps_; }

 private:
  View add_buffer(Buffer buffer, DType dtype, const Extents& shape);
  View add_buffer(Buffer buffer, DType dtype, const Extents& shape,
                  std::optional<Tensor::Room> room);
  bool is_movable(const View& view) const;
  void run_now(const RecordedStep& step) const;
  void record(RecordedStep step);

  Placement* device_;
  std::vector<Buffer> buffers_;
  std::vector<RecordedStep> steps_;
  const Node* node_ = nullptr;
  bool is_immediate_ = false;
  bool overwrites_inputs_ = false;
};

/// For each buffer, the outermost one that it is a part of.
std::vector<BufferId> find_roots(const std::vector<Buffer>& buffers);

/// Whether both have the same type and shape, and their elements the same distances.
bool have_same_layout(const View& one, const View& other);

/// The place of a view's first element, once its buffer has one.
Location locate(const View& view, const std::vector<Buffer>& buffers);

}  // namespace minirt
