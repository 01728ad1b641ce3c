// A 0 in a Reshape's computed target copies the input's extent, whatever the optimizer infers.

#include <array>
#include <optional>
#include <random>

#include "core/extents.h"
#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

/// By ONNX's definition. Nothing if that makes it an error.
std::optional<Shape> reshaped(const Shape& source, Shape target) {
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] != 0) continue;
    if (axis >= source.size()) return {};
    target[axis] = source[axis];
  }
  if (const auto open = std::ranges::find(target, -1); open != target.end()) {
    *open = 1;
    if (std::ranges::count(target, -1) > 0 || element_count(target) == 0) return {};
    *open = element_count(source) / element_count(target);
  }
  return element_count(target) == element_count(source) ? std::optional(target) : std::nullopt;
}

TEST(ComputedReshape, GivesTheDefinedShapeForAnyExtents) {
  constexpr std::array kNames = {"a", "b", "n", "ab", "two", "open"};
  std::mt19937 random(1);
  int zeros_copied = 0;
  for (int trial = 0; trial < 120; ++trial) {
    std::vector<std::size_t> picks(2 + random() % 2);
    for (std::size_t& pick : picks) pick = random() % kNames.size();
    if (std::ranges::count(picks, kNames.size() - 1) > 1) continue;
    const std::string names = join(picks, ", ", [&](std::size_t pick) { return kNames[pick]; });
    if (names.find_first_of("ab") == std::string::npos) continue;
    const Model model = load(format(R"((float[p, q, 2] x, float[r] z) => (float[] y, int64[?] size)
        <int64[1] two = {{2}}, int64[1] open = {{-1}}> {{
      a = Shape <end = 1> (x)
      b = Shape <start = 1, end = 2> (x)
      n = Shape(z)
      ab = Mul(a, b)
      target = Concat <axis = 0> ({})
      wider = Unsqueeze(x, open)
      same = Squeeze(wider, open)
      result = Reshape(same, target)
      y = Relu(result)
      size = Shape(y) }})",
                                    names));
    for (std::int64_t code = 0; code < 27; ++code) {
      const std::int64_t a = code % 3;
      const std::int64_t b = code / 3 % 3;
      const std::array<std::int64_t, kNames.size()> numbers = {a, b, code / 9, a * b, 2, -1};
      Shape target;
      for (const std::size_t pick : picks) target.push_back(numbers[pick]);
      const std::optional<Shape> expected = reshaped({a, b, 2}, target);
      if (!expected) continue;
      SCOPED_TRACE(format("{} as {}, of ({},{},2)", names, shape_text(target), a, b));
      const TensorMap outputs = model.run({{"x", ramp({a, b, 2})}, {"z", ramp({code / 9})}});
      ASSERT_EQ(outputs["y"].shape(), expected);
      ASSERT_EQ(values_of<std::int64_t>(outputs["size"]), expected);
      zeros_copied += std::ranges::count(target, 0) > std::ranges::count(*expected, 0) ? 1 : 0;
    }
  }
  EXPECT_GT(zeros_copied, 100);
}

}  // namespace
}  // namespace minirt::testing
