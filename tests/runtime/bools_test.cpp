// In memory that the user filled, any byte but 0 is true.

#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using ::testing::ElementsAre;

Tensor as_bools(const std::vector<std::uint8_t>& bytes) {
  return Tensor::view(DType::Bool, bytes.data(), {std::ssize(bytes)});
}

TEST(OddBools, InAnInputAreTrueWhereverTheyLie) {
  const Model model = load(R"((bool[n] a, bool[n] b) => (bool[n] same, bool[n] both, int32 count) {
      same = Equal(a, b) both = And(a, b)
      numbers = Cast <to = 6> (a) count = ReduceSum <keepdims = 0> (numbers) })");
  for (const std::size_t place : {0, 7, 255, 256, 599}) {
    std::vector<std::uint8_t> odd(600);
    std::vector<std::uint8_t> plain(600);
    odd[place] = 2 << place % 7;
    plain[place] = 1;
    const TensorMap outputs = model.run({{"a", as_bools(odd)}, {"b", as_bools(plain)}});
    EXPECT_TRUE(same_bits(outputs["same"], as_bools(std::vector<std::uint8_t>(600, 1))));
    EXPECT_TRUE(same_bits(outputs["both"], as_bools(plain)));
    EXPECT_THAT(values_of<std::int32_t>(outputs["count"]), ElementsAre(1));
    EXPECT_EQ(odd[place], 2 << place % 7);
  }
}

TEST(OddBools, AreCastToOne) {
  EXPECT_THAT(values_of(as_bools({0, 1, 2, 255}).cast(DType::Float32)), ElementsAre(0, 1, 1, 1));
}

TEST(OddBools, InASequenceInATensorWithRoomAndFromACustomOperatorAreTrue) {
  const std::vector<std::uint8_t> bytes = {0, 2, 9, 255, 0, 9};
  CustomOperator flags = {.domain = "lab", .name = "Flags"};
  flags.shape_rule = [](const ShapeCall& call) { return call.inputs; };
  flags.run = [&](OperatorCall& call) {
    call.outputs[0] = Tensor::view(DType::Bool, bytes.data() + 1, {2, 2});
  };
  const Model model = load(R"((seq(bool) items, bool[2, 2] part) => (int32[5, 2] y) {
      first = ConcatFromSequence <axis = 0> (items) made = lab.Flags(part)
      all = Concat <axis = 0> (first, part, made) y = Cast <to = 6> (all) })",
                           {.operators = {flags}});
  const TensorMap outputs =
      model.run({{"items", Tensor::sequence({Tensor::view(DType::Bool, bytes.data(), {1, 2})})},
                 {"part", as_bools(bytes).reshaped({2, 3}).with_room(1, 2)}});
  EXPECT_THAT(values_of<std::int32_t>(outputs["y"]), ElementsAre(0, 1, 0, 1, 1, 0, 1, 1, 1, 0));
}

}  // namespace
}  // namespace minirt::testing
