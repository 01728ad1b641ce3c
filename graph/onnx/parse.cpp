// From bytes to a ModelProto, with a diagnosis for what is not one.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <array>

#include "graph/onnx/protos.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

/// Protobuf's own limit. A subgraph takes three levels.
constexpr int kMaxDepth = 100;

void require_shallow(int depth) {
  require(depth < kMaxDepth - 4, "its subgraphs are nested more than 30 deep");
}

enum class Message { Model, Graph, Node, Attribute, Tensor };

/// The fields that lead from a model down to its tensors.
std::optional<Message> field_message(Message parent, int field) {
  switch (parent) {
    case Message::Model:
      if (field == onnx::ModelProto::kGraphFieldNumber) return Message::Graph;
      return {};
    case Message::Graph:
      if (field == onnx::GraphProto::kNodeFieldNumber) return Message::Node;
      if (field == onnx::GraphProto::kInitializerFieldNumber) return Message::Tensor;
      return {};
    case Message::Node:
      if (field == onnx::NodeProto::kAttributeFieldNumber) return Message::Attribute;
      return {};
    case Message::Attribute:
      if (field == onnx::AttributeProto::kTFieldNumber) return Message::Tensor;
      if (field == onnx::AttributeProto::kGFieldNumber) return Message::Graph;
      return {};
    default: return {};
  }
}

void append_varint(std::string& bytes, std::uint64_t number) {
  std::array<std::uint8_t, 10> buffer = {};
  bytes.append(buffer.data(), CodedOutputStream::WriteVarint64ToArray(number, buffer.data()));
}

[[noreturn]] void refuse_damaged() {
  fail(ErrorKind::InvalidModel, "it is not an ONNX model, or it is damaged");
}

/// A message with each large raw_data replaced by its place in the model, which spares protobuf's
/// parser a copy of every weight. No field is added, dropped or moved, so the parser alone decides
/// what their order and repetition mean.
std::string without_weights(std::string_view message, Message kind, const char* model, int depth) {
  constexpr std::uint32_t kLargeField = 256;
  require_shallow(depth);
  CodedInputStream input(reinterpret_cast<const std::uint8_t*>(message.data()),
                         static_cast<int>(message.size()));
  std::string result;
  while (std::cmp_less(input.CurrentPosition(), message.size())) {
    const int start = input.CurrentPosition();
    const std::uint32_t tag = input.ReadTag();
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    const std::optional<Message> child = field_message(kind, field);
    std::uint32_t length = 0;
    if (WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&input, tag)) refuse_damaged();
    } else if (!input.ReadVarint32(&length) || !input.Skip(static_cast<int>(length))) {
      if (child != Message::Graph || depth > 0) refuse_damaged();
      fail(ErrorKind::InvalidModel,
           "it is truncated: its graph takes {} bytes, but it ends after {}; "
           "download or copy it again",
           length, message.size());
    }
    const std::string_view payload = message.substr(input.CurrentPosition() - length, length);
    const bool is_weight =
        kind == Message::Tensor && field == onnx::TensorProto::kRawDataFieldNumber;
    if (length < kLargeField || !(child || is_weight)) {
      result += message.substr(start, input.CurrentPosition() - start);
      continue;
    }
    const std::string smaller =
        child ? without_weights(payload, *child, model, depth + 1)
              : WeightSource::reference({static_cast<std::size_t>(payload.data() - model), length});
    append_varint(result, tag);
    append_varint(result, smaller.size());
    result += smaller;
  }
  return result;
}

/// ONNX's parser recurses once for each bracket.
void require_shallow_text(std::string_view text) {
  int depth = 0;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    if (letter == '#') {
      index = std::min(text.find('\n', index), text.size());
    } else if (letter == '"') {
      while (++index < text.size() && text[index] != '"') index += text[index] == '\\' ? 1 : 0;
    } else if (letter == '(' || letter == '{') {
      require_shallow(3 * ++depth);
    } else if (letter == ')' || letter == '}') {
      --depth;
    }
  }
}

onnx::ModelProto parse_text(std::string_view text) {
  require_shallow_text(text);
  const std::string terminated(text);
  onnx::OnnxParser parser(terminated.c_str());
  onnx::ModelProto model;
  std::string complaint;
  try {
    const onnx::Common::Status status = parser.Parse(model);
    if (status.IsOK() && text.find('\0') == std::string_view::npos) return model;
    complaint = status.IsOK() ? "it holds a zero byte" : status.ErrorMessage();
  } catch (const std::logic_error&) {
    complaint = "a number is malformed or out of range at " + parser.GetCurrentPos();
  }
  std::ranges::replace(complaint, '\n', ' ');
  fail(ErrorKind::InvalidModel, "it is not valid in ONNX's text format: {}", complaint);
}

/// Names the things that people most often have in place of a model.
void refuse_lookalikes(std::string_view bytes, std::string_view text) {
  std::string head(text.substr(0, 16));
  for (char& letter : head)
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
  const auto has_at = [&](std::size_t offset, std::string_view mark) {
    return bytes.size() >= offset && bytes.substr(offset).starts_with(mark);
  };
  require(!bytes.empty(), "it is empty; download or copy it again");
  require(!head.starts_with("version https://"),
          "it is a Git LFS pointer, not the model; run 'git lfs pull' to fetch the model");
  require(
      !head.starts_with("<!doctype") && !head.starts_with("<html") && !head.starts_with("<?xml"),
      "it is a web page (HTML), not a model; download the raw file instead");
  require(!has_at(0, "PK\3\4") && !has_at(0, "\x80\2"),
          "it is a zip archive or a PyTorch checkpoint; unpack it, or export it with "
          "torch.onnx.export");
  require(!has_at(6, {"\0\0{\"", 4}),
          "it is a safetensors file, which has weights but no graph; "
          "export the model to ONNX");
  require(!has_at(0, "GGUF"), "it is a GGUF file; export the original model to ONNX");
  require(!has_at(4, "ORTM"), "it is in ONNX Runtime's own .ort format; use the original model");
  require(!has_at(0, "\x1f\x8b"), "it is compressed with gzip; unpack it first");
  require(!has_at(0, "\x93NUMPY"), "it is a NumPy array, not a model");
  require(!has_at(0, "\xff\xfe") && !has_at(0, "\xfe\xff"), "it is UTF-16 text; save it as UTF-8");
}

}  // namespace

onnx::ModelProto& parse_model(std::span<const std::byte> bytes, google::protobuf::Arena& arena) {
  auto& model = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::string_view text = all.starts_with("\xef\xbb\xbf") ? all.substr(3) : all;
  const std::size_t first_letter = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  refuse_lookalikes(all, text.substr(first_letter));
  // Neither byte can start a message in the binary format.
  const std::string_view start = text.substr(first_letter, 1);
  if (start == "<" || start == "#") return model = parse_text(text);

  require(all.size() <= INT_MAX, "it is over ONNX's limit of 2 GB; save it with external data");
  if (!model.ParseFromString(without_weights(all, Message::Model, all.data(), 0))) refuse_damaged();
  require(model.has_graph(), "it has no graph, so it is not an ONNX model, or it is incomplete");
  return model;
}

}  // namespace minirt
