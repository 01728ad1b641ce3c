// Tensors that have room, or that are not on the host.

#include "tests/runtime/support.h"

namespace minirt::testing {
namespace {

using ::testing::ElementsAre;

TEST(Tensor, WithRoomBetweenItsElementsIsNeverReadAsDense) {
  Tensor part = ramp({2, 3}).with_room(1, 2);
  EXPECT_EQ(part.shape(), Shape({2, 2}));
  EXPECT_THAT(values_of(part.clone()), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(values_of<double>(part.cast(DType::Float64)), ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(values_of(part.storage()), ElementsAre(0, 1, 2, 3, 4, 5));
  expect_error(ErrorKind::InvalidArgument, "not dense", [&] { part.data<float>(); });
  expect_error(ErrorKind::InvalidArgument, "not dense", [&] { part.mutable_data<float>(); });
  expect_error(ErrorKind::InvalidArgument, "not dense", [&] { part.reshaped({4}); });
  part.set_length(3);
  EXPECT_EQ(part.data<float>().size(), 6);
  EXPECT_THAT(values_of(ramp({1, 3}).with_room(1, 2)), ElementsAre(0, 1));
}

TEST(Tensor, RefusesRoomThatItCannotHave) {
  const auto refuses = [](const std::string& message, auto action) {
    expect_error(ErrorKind::InvalidArgument, message, action);
  };
  refuses("cannot have room on axis 2", [] { ramp({2, 3}).with_room(2, 0); });
  refuses("cannot have room", [] { Tensor::strings({"a"}, {1}).with_room(0, 0); });
  refuses("cannot hold 4", [] { ramp({2, 3}).with_room(1, 4); });
  refuses("cannot hold -1", [] { ramp({2, 3}).with_room(1, 1).set_length(-1); });
  refuses("axis 1 already", [] { ramp({2, 3}).with_room(1, 1).with_room(0, 1); });
  refuses("no room", [] { ramp({2, 3}).set_length(1); });
}

TEST(Tensor, OnADeviceIsNeverReadByTheHost) {
  float element = 0;
  Tensor tensor = Tensor::device_view("cuda", DType::Float32, &element, {1}).reshaped({1, 1});
  EXPECT_EQ(tensor.device(), "cuda:0");
  const auto refuses = [](auto action) {
    expect_error(ErrorKind::InvalidArgument, "in the memory of cuda:0", action);
  };
  refuses([&] { tensor.data<float>(); });
  refuses([&] { tensor.mutable_raw_data(); });
  refuses([&] { tensor.clone(); });
  refuses([&] { tensor.cast(DType::Int32); });
  for (const std::string op : {"Neg", "NonZero", "Identity"}) {
    const Model model = load("(float[1, 1] x) => (y) { y = " + op + "(x) }");
    expect_error(ErrorKind::InvalidInput, "loaded for the CPU",
                 [&] { model.run({{"x", tensor}}); });
    TensorMap outputs = {{"y", tensor}};
    expect_error(ErrorKind::InvalidInput, "loaded for the CPU",
                 [&] { model.run_into({{"x", ramp({1, 1})}}, outputs); });
  }
}

}  // namespace
}  // namespace minirt::testing
