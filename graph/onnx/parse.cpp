// From bytes to a ModelProto, with a diagnosis for what is not one.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <optional>

#include "graph/onnx/protos.h"
#include "graph/shape_context.h"

namespace minirt {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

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

bool is_list_field(int field) {
  return field == onnx::AttributeProto::kFloatsFieldNumber ||
         field == onnx::AttributeProto::kIntsFieldNumber ||
         field == onnx::AttributeProto::kStringsFieldNumber;
}

[[noreturn]] void refuse_damaged() {
  fail(ErrorKind::InvalidModel, "it is not an ONNX model, or it is damaged");
}

/// Copies a model with each large raw_data replaced by its place in the source, which spares
/// protobuf's parser a copy of every weight. No field is dropped or moved, so the parser alone
/// decides what their order and repetition mean. An attribute that has a long list, as a forest's
/// do, is left in the source from that list on, and its doc_string says where.
class WeightCutter {
 public:
  explicit WeightCutter(const WeightSource& source) : source_(source) {}

  std::string cut() && {
    copy_message({0, source_.size()}, Message::Model, 0);
    return std::move(result_);
  }

 private:
  using Range = WeightSource::Range;

  static constexpr std::size_t kLargeField = 256;
  static constexpr std::size_t kLongList = 1 << 14;
  static constexpr std::size_t kLongestLength = 5;
  static constexpr std::size_t kWindow = 4096;

  /// All of a field but the payload that follows a length.
  struct Head {
    std::uint32_t tag = 0;
    std::size_t tag_size = 0;
    std::size_t size = 0;
    std::uint64_t payload_size = 0;
  };

  /// The ranges are at most a window long.
  std::string_view peek(Range range) {
    if (range.offset < window_offset_ ||
        range.offset + range.length > window_offset_ + window_.size()) {
      window_offset_ = range.offset;
      window_.resize(std::min(kWindow, source_.size() - range.offset));
      source_.read({range.offset, window_.size()}, window_.data());
    }
    return std::string_view(window_).substr(range.offset - window_offset_, range.length);
  }

  void copy(Range range) {
    if (range.length > kWindow) return source_.append(range, result_);
    result_ += peek(range);
  }

  Head read_head(std::size_t offset, std::size_t end) {
    const std::string_view bytes = peek({offset, std::min<std::size_t>(end - offset, 20)});
    CodedInputStream input(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                           static_cast<int>(bytes.size()));
    Head head = {.tag = input.ReadTag()};
    head.tag_size = input.CurrentPosition();
    switch (WireFormatLite::GetTagWireType(head.tag)) {
      case WireFormatLite::WIRETYPE_START_GROUP:
      case WireFormatLite::WIRETYPE_END_GROUP: break;
      case WireFormatLite::WIRETYPE_LENGTH_DELIMITED:
        if (!input.ReadVarint64(&head.payload_size)) refuse_damaged();
        if (input.CurrentPosition() - head.tag_size > kLongestLength) refuse_damaged();
        break;
      default:
        if (!WireFormatLite::SkipField(&input, head.tag)) refuse_damaged();
    }
    head.size = input.CurrentPosition();
    return head;
  }

  void copy_message(Range message, Message kind, int depth) {
    require_shallow(depth);
    const std::size_t end = message.offset + message.length;
    bool has_name = false;
    int open_groups = 0;  // ONNX has none, so the fields within one are not ONNX's.
    for (std::size_t offset = message.offset; offset < end;) {
      const Head head = read_head(offset, end);
      const auto wire_type = WireFormatLite::GetTagWireType(head.tag);
      if (wire_type == WireFormatLite::WIRETYPE_START_GROUP) ++open_groups;
      if (wire_type == WireFormatLite::WIRETYPE_END_GROUP && --open_groups < 0) refuse_damaged();
      const int field = open_groups == 0 ? WireFormatLite::GetTagFieldNumber(head.tag) : 0;
      if (kind == Message::Attribute) {
        has_name |= field == onnx::AttributeProto::kNameFieldNumber;
        if (has_name && is_list_field(field) && end - offset >= kLongList) {
          onnx::AttributeProto rest;
          rest.set_doc_string(WeightSource::reference({offset, end - offset}));
          result_ += rest.SerializeAsString();
          return;
        }
      }
      const std::optional<Message> child = field_message(kind, field);
      const Range payload = {offset + head.size, head.payload_size};
      if (payload.length > end - payload.offset) {
        if (child != Message::Graph || depth > 0) refuse_damaged();
        fail(ErrorKind::InvalidModel,
             "it is truncated: its graph takes {} bytes, but it ends after {}; "
             "download or copy it again",
             payload.length, end);
      }
      const bool is_weight =
          kind == Message::Tensor && field == onnx::TensorProto::kRawDataFieldNumber;
      if (payload.length >= kLargeField && (child || is_weight)) {
        copy({offset, head.tag_size});
        copy_smaller(payload, child, depth);
      } else {
        copy({offset, head.size + payload.length});
      }
      offset = payload.offset + payload.length;
    }
  }

  /// The length is known last, so it is written in its longest form.
  void copy_smaller(Range payload, std::optional<Message> kind, int depth) {
    const std::size_t start = result_.append(kLongestLength, '\0').size();
    if (kind) {
      copy_message(payload, *kind, depth + 1);
    } else {
      result_ += WeightSource::reference(payload);
    }
    std::size_t length = result_.size() - start;
    for (std::size_t left = kLongestLength; left > 0; --left, length >>= 7) {
      result_[start - left] = static_cast<char>((length & 0x7f) | (left > 1 ? 0x80 : 0));
    }
  }

  const WeightSource& source_;
  std::string window_;
  std::size_t window_offset_ = 0;
  std::string result_;
};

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

onnx::ModelProto parse_text(const std::string& text) {
  require_shallow_text(text);
  onnx::OnnxParser parser(text.c_str());
  onnx::ModelProto model;
  std::string complaint;
  try {
    const onnx::Common::Status status = parser.Parse(model);
    if (status.IsOK() && text.find('\0') == std::string::npos) return model;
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

onnx::ModelProto& parse_model(const WeightSource& source, google::protobuf::Arena& arena) {
  auto& model = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  std::string head;
  source.append({0, std::min<std::size_t>(source.size(), 4096)}, head);
  const std::size_t mark_size = head.starts_with("\xef\xbb\xbf") ? 3 : 0;
  const std::string start =
      head.substr(std::min(head.find_first_not_of(" \t\r\n", mark_size), head.size()));
  refuse_lookalikes(head, start);
  // Neither letter can start a message in the binary format.
  if (start.empty() || start[0] == '<' || start[0] == '#') {
    std::string text;
    source.append({mark_size, source.size() - mark_size}, text);
    return model = parse_text(text);
  }

  require(source.size() <= INT_MAX, "it is over ONNX's limit of 2 GB; save it with external data");
  if (!model.ParseFromString(WeightCutter(source).cut())) refuse_damaged();
  require(model.has_graph(), "it has no graph, so it is not an ONNX model, or it is incomplete");
  return model;
}

}  // namespace minirt
