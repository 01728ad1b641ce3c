// The walk that cuts weights out of a model must not change what protobuf's parser makes of it.

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>

#include "graph/onnx/protos.h"
#include "tests/text_models.h"

namespace minirt::testing {
namespace {

enum class Kind { Model, Graph, Node, Attribute, Tensor, Number, Bytes };

/// Some of each message's fields, by their numbers in onnx.proto. The others are unknown ones.
const std::map<Kind, std::vector<std::pair<int, Kind>>> kFields = {
    {Kind::Model, {{1, Kind::Number}, {6, Kind::Bytes}, {7, Kind::Graph}, {7, Kind::Graph}}},
    {Kind::Graph, {{1, Kind::Node}, {2, Kind::Bytes}, {5, Kind::Tensor}, {5, Kind::Tensor}}},
    {Kind::Node, {{1, Kind::Bytes}, {5, Kind::Attribute}, {5, Kind::Attribute}}},
    {Kind::Attribute,
     {{5, Kind::Tensor}, {6, Kind::Graph}, {10, Kind::Tensor}, {20, Kind::Number}}},
    {Kind::Tensor,
     {{1, Kind::Number},
      {2, Kind::Number},
      {4, Kind::Bytes},
      {9, Kind::Bytes},
      {9, Kind::Bytes},
      {14, Kind::Number}}},
};

/// Writes messages as no serializer would, though a parser must take them: fields in any order, any
/// number of times, at their defaults, in groups, and with longer varints than they need.
class Scribbler {
 public:
  explicit Scribbler(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t bound) { return random_() % bound; }

  std::string message(Kind kind, int depth = 0) {
    std::string bytes;
    for (std::size_t count = below(depth < 5 ? 6 : 2); count > 0; --count) {
      const auto& fields = kFields.at(kind);
      const auto [number, content] = fields[below(fields.size())];
      switch (below(20)) {
        case 0: bytes += tag(99, 3) + message(kind, depth + 1) + tag(99, 4); break;
        case 1: bytes += tag(number, 5) + letters(4); break;
        case 2: bytes += tag(number, 1) + letters(8); break;
        case 3: bytes += field(1000, content, depth); break;
        default: bytes += field(number, content, depth);
      }
    }
    return bytes;
  }

 private:
  std::string varint(std::size_t number) {
    const std::size_t least_size = below(8) == 0 ? 1 + below(5) : 1;
    std::string bytes;
    for (; number >= 128 || bytes.size() + 1 < least_size; number >>= 7) {
      bytes += static_cast<char>(number | 128);
    }
    return bytes + static_cast<char>(number);
  }

  std::string tag(int number, int wire_type) { return varint(number * 8 + wire_type); }

  std::string letters(std::size_t count) {
    std::string bytes(count, '\0');
    for (char& letter : bytes) letter = static_cast<char>(random_());
    return bytes;
  }

  std::string field(int number, Kind content, int depth) {
    if (content == Kind::Number) return tag(number, 0) + varint(below(3));
    constexpr std::array<std::size_t, 7> kSizes = {0, 4, 32, 252, 256, 600, 4100};
    const std::string payload = content == Kind::Bytes ? letters(kSizes[below(kSizes.size())])
                                                       : message(content, depth + 1);
    return tag(number, 2) + varint(payload.size()) + payload;
  }

  std::mt19937 random_;
};

void list_tensors(onnx::GraphProto& graph, std::vector<onnx::TensorProto*>& tensors) {
  for (onnx::TensorProto& weight : *graph.mutable_initializer()) tensors.push_back(&weight);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
      if (attribute.has_g()) list_tensors(*attribute.mutable_g(), tensors);
    }
  }
}

/// Returns how many weights were left in the source.
int expect_agreement(const std::string& bytes, const WeightSource& source) {
  google::protobuf::Arena arena;
  onnx::ModelProto expected;
  if (!expected.ParseFromString(bytes) || !expected.has_graph()) {
    expect_error(ErrorKind::InvalidModel, "it ", [&] { parse_model(source, arena); });
    return 0;
  }
  onnx::ModelProto& found = parse_model(source, arena);
  std::vector<onnx::TensorProto*> ours;
  std::vector<onnx::TensorProto*> theirs;
  list_tensors(*found.mutable_graph(), ours);
  list_tensors(*expected.mutable_graph(), theirs);
  int cut = 0;
  for (std::size_t index = 0; index < std::min(ours.size(), theirs.size()); ++index) {
    const std::string& raw = ours[index]->raw_data();
    if (raw == theirs[index]->raw_data()) continue;
    const Shape size = {std::ssize(theirs[index]->raw_data())};
    ours[index]->set_raw_data(raw_bytes(source.read_raw(raw, DType::UInt8, size)));
    ++cut;
  }
  EXPECT_TRUE(found.SerializeAsString() == expected.SerializeAsString());
  return cut;
}

TEST(Parse, AgreesWithProtobufOnAnySpellingAndAnyDamage) {
  const std::filesystem::path path =
      std::filesystem::path(::testing::TempDir()) / format("minirt-parse-{}", getpid());
  int cut = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    Scribbler scribbler(seed);
    const std::string start = "\x08\x0a";  // An IR version, so that it looks like no other format.
    const std::string body = scribbler.message(Kind::Model);
    std::vector<std::string> variants = {start + body};
    for (int round = 0; round < 4 && !body.empty(); ++round) {
      // Most bytes are payload, so half of the damage goes to the heads at the start.
      const std::size_t reach = round < 2 ? std::min<std::size_t>(body.size(), 24) : body.size();
      variants.push_back(start + body);
      variants.back()[2 + scribbler.below(reach)] = static_cast<char>(scribbler.below(256));
    }
    variants.push_back(start + body.substr(0, scribbler.below(body.size() + 1)));
    for (const std::string& bytes : variants) {
      cut += expect_agreement(bytes, WeightSource(std::as_bytes(std::span(bytes)), {}));
    }
    if (seed % 20 != 0) continue;
    std::ofstream(path, std::ios::binary) << variants[0];
    expect_agreement(variants[0], WeightSource(path, {}));
  }
  std::filesystem::remove(path);
  EXPECT_GT(cut, 1000);
}

}  // namespace
}  // namespace minirt::testing
