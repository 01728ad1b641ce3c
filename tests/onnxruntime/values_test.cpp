#include <cstdlib>

#include "tests/onnxruntime/support.h"

namespace minirt::testing {
namespace {

std::vector<std::string> texts_of(const Ort::Value& value) {
  std::vector<std::string> texts(value.GetTensorTypeAndShapeInfo().GetElementCount());
  for (std::size_t index = 0; index < texts.size(); ++index)
    texts[index] = value.GetStringTensorElement(index);
  return texts;
}

TEST(Values, ATensorViewsTheCallersMemoryIfThatIsEnough) {
  std::vector<float> numbers = {1, 2, 3, 4, 5, 6};
  Ort::Value tensor = view_of(numbers, {2, 3});
  EXPECT_EQ(tensor.GetTensorData<float>(), numbers.data());
  EXPECT_EQ(tensor.At<float>({1, 1}), 5);
  EXPECT_EQ(tensor.GetTensorSizeInBytes(), 24);
  EXPECT_THAT(tensor.GetTypeInfo().GetTensorTypeAndShapeInfo().GetShape(), ElementsAre(2, 3));
  EXPECT_EQ(tensor.GetTensorMemoryInfo().GetAllocatorName(), "Cpu");
  expect_status(ORT_INVALID_ARGUMENT, "no place", [&] { tensor.At<float>({2, 0}); });
  expect_status(ORT_INVALID_ARGUMENT, "takes 28 bytes", [&] { view_of(numbers, {7}); });
  expect_status(ORT_INVALID_ARGUMENT, "cannot have", [&] { view_of(numbers, {-1, 3}); });
  expect_status(ORT_INVALID_ARGUMENT, "cannot have", [&] { view_of(numbers, {1L << 62, 8}); });
}

TEST(Values, ATensorGivesItsMemoryBackToTheCallersAllocator) {
  static int blocks = 0;
  static const Ort::MemoryInfo memory = host();
  OrtAllocator counting = {};
  counting.Alloc = [](OrtAllocator*, std::size_t bytes) { return ++blocks, std::malloc(bytes); };
  counting.Free = [](OrtAllocator*, void* block) { --blocks, std::free(block); };
  counting.Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return memory; };
  const std::int64_t count = 5;
  {
    const Ort::Value tensor = Ort::Value::CreateTensor<float>(&counting, &count, 1);
    EXPECT_EQ(blocks, 1);
  }
  EXPECT_EQ(blocks, 0);
}

TEST(Values, StringsGoInAndComeOut) {
  Ort::Session session = session_of("(string[n] x) => (string[n] y) { y = StringConcat(x, x) }");
  Ort::Value x = strings_of({"a", "", "?"});
  x.FillStringTensorElement("bc", 2);
  const Ort::Value y = run_on(session, x);
  std::string bytes(y.GetStringTensorDataLength(), '\0');
  std::vector<std::size_t> offsets(3);
  y.GetStringTensorContent(bytes.data(), bytes.size(), offsets.data(), offsets.size());
  EXPECT_EQ(bytes, "aabcbc");
  EXPECT_THAT(offsets, ElementsAre(0, 2, 2));
  expect_status(ORT_INVALID_ARGUMENT, "too small",
                [&] { y.GetStringTensorContent(bytes.data(), 5, offsets.data(), 3); });
  expect_status(ORT_INVALID_ARGUMENT, "no string 3", [&] { y.GetStringTensorElementLength(3); });

  const char* names[] = {"x", "y"};
  Ort::Value own = strings_of({"", "", ""});
  session.Run({}, names, &x, 1, names + 1, &own, 1);
  EXPECT_THAT(texts_of(own), ElementsAre("aa", "", "bcbc"));
}

TEST(Values, NarrowIntegersArePackedTwoToAByte) {
  std::uint8_t codes[] = {0xf1, 0x08};  // 1, -1, -8
  const std::int64_t count = 3;
  const Ort::Value x =
      Ort::Value::CreateTensor(host(), codes, 2, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
  Ort::Session widen = session_of("(int4[n] x) => (float[n] y) { y = Cast <to = 1> (x) }");
  const Ort::Value wide = run_on(widen, x);
  EXPECT_THAT(elements_of(wide), ElementsAre(1, -1, -8));
  Ort::Session narrow = session_of("(float[n] x) => (int4[n] y) { y = Cast <to = 22> (x) }");
  const Ort::Value y = run_on(narrow, wide);
  EXPECT_THAT(std::span(y.GetTensorData<std::uint8_t>(), y.GetTensorSizeInBytes()),
              ElementsAre(0xf1, 0x08));
}

TEST(Values, SequencesGoInAndComeOut) {
  Ort::Session session = session_of(R"((seq(float[?]) x) => (seq(float[?]) y) <int64 i = {0}> {
      first = SequenceAt(x, i) y = SequenceInsert(x, first) })");
  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  const Ort::TypeInfo item = type.GetSequenceTypeInfo().GetSequenceElementType();
  EXPECT_EQ(item.GetTensorTypeAndShapeInfo().GetElementType(), ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  std::vector<float> one = {1, 2};
  std::vector<float> two = {3};
  std::vector<Ort::Value> items;
  items.push_back(view_of(one));
  items.push_back(view_of(two));
  const Ort::Value y = run_on(session, Ort::Value::CreateSequence(items));
  one = {0, 0};
  ASSERT_EQ(y.GetCount(), 3);
  EXPECT_THAT(elements_of(item_of(y, 2)), ElementsAre(1, 2));
  expect_status(ORT_INVALID_ARGUMENT, "no item 3", [&] { item_of(y, 3); });
  items.push_back(strings_of({"a"}));
  expect_status(ORT_INVALID_ARGUMENT, "one type", [&] { Ort::Value::CreateSequence(items); });
}

TEST(Values, ZipMapGivesMapsThatAreSortedByKey) {
  Ort::Session session = session_of(R"((float[n, 2] x) => (seq(map(string, float)) y) {
      y = ai.onnx.ml.ZipMap <classlabels_strings = ["z", "a"]> (x) })");
  const Ort::TypeInfo type = session.GetOutputTypeInfo(0);
  const Ort::TypeInfo map = type.GetSequenceTypeInfo().GetSequenceElementType();
  EXPECT_EQ(map.GetMapTypeInfo().GetMapKeyType(), ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  std::vector<float> scores = {1, 2, 3, 4};
  const Ort::Value second = item_of(run_on(session, view_of(scores, {2, 2})), 1);
  EXPECT_EQ(second.GetTypeInfo().GetONNXType(), ONNX_TYPE_MAP);
  EXPECT_THAT(texts_of(item_of(second, 0)), ElementsAre("a", "z"));
  EXPECT_THAT(elements_of(item_of(second, 1)), ElementsAre(4, 3));
}

TEST(Values, AMapIsAnInput) {
  Ort::Session session = session_of(R"((map(string, float) x) => (float[1, 3] y) {
      y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b", "c"]> (x) })");
  EXPECT_EQ(session.GetInputTypeInfo(0).GetONNXType(), ONNX_TYPE_MAP);
  std::vector<float> numbers = {3, 1};
  const Ort::Value x = Ort::Value::CreateMap(strings_of({"c", "a"}), view_of(numbers));
  EXPECT_THAT(elements_of(run_on(session, x)), ElementsAre(1, 0, 3));
}

TEST(Values, AnEmptyOptionalComesOutAndGoesIn) {
  Ort::Session make = session_of(R"((float[n] x) => (optional(float[?]) y) {
      y = Optional <type = float[?]> () })");
  EXPECT_EQ(make.GetOutputTypeInfo(0).GetONNXType(), ONNX_TYPE_OPTIONAL);
  std::vector<float> numbers = {1};
  const Ort::Value nothing = run_on(make, view_of(numbers));
  EXPECT_FALSE(nothing.HasValue());
  Ort::Session ask = session_of("(optional(float[?]) x) => (bool y) { y = OptionalHasElement(x) }");
  EXPECT_FALSE(*run_on(ask, nothing).GetTensorData<bool>());
  EXPECT_TRUE(*run_on(ask, view_of(numbers)).GetTensorData<bool>());
}

}  // namespace
}  // namespace minirt::testing
