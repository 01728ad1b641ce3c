#include "tools/formats/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <filesystem>

#include "tools/common/console.h"
#include "tools/common/text.h"

namespace minirt::tools {
namespace {

static_assert(std::endian::native == std::endian::little);

struct TypeCode {
  std::string_view code;
  DType dtype;
  /// NumPy's other spellings, as on a 64-bit Linux.
  std::string_view aliases;
};

constexpr std::array<TypeCode, 12> kTypeCodes = {{
    {"b1", DType::Bool, "? bool bool_ bool8"},
    {"i1", DType::Int8, "b int8 byte"},
    {"i2", DType::Int16, "h int16 short"},
    {"i4", DType::Int32, "i int32 intc"},
    {"i8", DType::Int64, "l q n p int64 int int_ intp long longlong"},
    {"u1", DType::UInt8, "B uint8 ubyte"},
    {"u2", DType::UInt16, "H uint16 ushort"},
    {"u4", DType::UInt32, "I uint32 uintc"},
    {"u8", DType::UInt64, "L Q N P uint64 uint uintp ulong ulonglong"},
    {"f2", DType::Float16, "e float16 half"},
    {"f4", DType::Float32, "f float32 single"},
    {"f8", DType::Float64, "d float64 float double"},
}};

struct Header {
  DType dtype = DType::Undefined;
  /// An element is one word, or for a string one word a character.
  std::size_t word_size = 0;
  std::size_t element_size = 0;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

/// What follows a key in the header, which is a Python dictionary.
std::string_view after_key(std::string_view dictionary, std::string_view key) {
  const std::size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string_view::npos) {
    fail(ErrorKind::InvalidInput, "its header is damaged: it has no '{}'", key);
  }
  return trimmed(dictionary.substr(colon + 1));
}

void parse_type(std::string_view text, Header& header) {
  if (text.starts_with('[')) {
    fail(ErrorKind::InvalidInput, "it holds a structured array; save each field on its own");
  }
  const std::vector<std::string_view> parts = split(text, "'\"");
  std::string_view code = parts.size() >= 3 ? parts[1] : "";
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>=|") == 0) code.remove_prefix(1);
  if (code.empty())
    fail(ErrorKind::InvalidInput, "its header is damaged: it names no element type");
  const auto length = parse_number<std::uint32_t>(code.substr(1));
  if (code[0] == 'O' || code == "object") {
    fail(ErrorKind::InvalidInput,
         "it holds pickled Python objects, as a ragged list gives. Pad the rows to one length, "
         "and save an array of numbers or of str");
  }
  if ((code[0] == 'U' || code[0] == 'S' || code[0] == 'a') && length > 0U) {
    header.dtype = DType::String;
    header.word_size = code[0] == 'U' ? sizeof(char32_t) : 1;
    header.element_size = header.word_size * *length;
    return;
  }
  const auto* known = std::ranges::find_if(kTypeCodes, [&](const TypeCode& type) {
    return type.code == code || std::ranges::count(split(type.aliases, " "), code) > 0;
  });
  if (known == kTypeCodes.end()) {
    fail(ErrorKind::InvalidInput,
         "its element type '{}' is not a real number, bool or string. For a type that NumPy "
         "lacks, such as bfloat16, use a .pb file",
         parts[1]);
  }
  header.dtype = known->dtype;
  header.word_size = header.element_size = dtype_size(known->dtype);
}

Shape parse_shape(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) {
    fail(ErrorKind::InvalidInput, "its header is damaged: the shape is not a tuple");
  }
  Shape shape;
  for (std::string_view part : split(text.substr(1, end - 1), ",")) {
    if (part.empty()) continue;
    if (part.ends_with('L')) part = trimmed(part.substr(0, part.size() - 1));  // As in Python 2.
    if (part.starts_with('+')) part.remove_prefix(1);
    const auto extent = parse_number<std::int64_t>(part);
    if (!extent || *extent < 0) {
      fail(ErrorKind::InvalidInput, "its header is damaged: '{}' is not an extent", part);
    }
    shape.push_back(*extent);
  }
  constexpr std::size_t kMostAxes = 64;  // NumPy's own limit.
  if (shape.size() > kMostAxes) {
    fail(ErrorKind::InvalidInput, "its header is damaged: it has {} axes", shape.size());
  }
  return shape;
}

Header parse_header(std::string_view dictionary) {
  Header header;
  parse_type(after_key(dictionary, "descr"), header);
  const std::string_view order = after_key(dictionary, "fortran_order");
  header.fortran_order = order.starts_with("True");
  if (!header.fortran_order && !order.starts_with("False")) {
    fail(ErrorKind::InvalidInput, "its header is damaged: fortran_order is not True or False");
  }
  header.shape = parse_shape(after_key(dictionary, "shape"));
  return header;
}

std::uint64_t body_size(const Header& header) {
  auto bytes = static_cast<std::int64_t>(header.element_size);
  for (const std::int64_t extent : header.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      fail(ErrorKind::InvalidInput, "its shape {} is too large", shape_text(header.shape));
    }
  }
  return bytes;
}

Tensor to_row_major(const Tensor& bytes, const Header& header) {
  const Shape& shape = header.shape;
  std::vector<std::int64_t> strides(shape.size());
  auto stride = static_cast<std::int64_t>(header.element_size);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  Tensor result = Tensor::uninitialized(DType::UInt8, bytes.shape());
  const std::span<std::uint8_t> target = result.mutable_data<std::uint8_t>();
  const std::uint8_t* source = bytes.data<std::uint8_t>().data();
  std::vector<std::int64_t> position(shape.size());
  std::int64_t offset = 0;
  for (std::size_t done = 0; done < target.size(); done += header.element_size) {
    std::memcpy(&target[done], source + offset, header.element_size);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return result;
}

// A path is the standard library's one converter between UTF-8 and UTF-32.
std::string to_utf8(std::u32string_view text) {
  try {
    return std::filesystem::path(text).string();
  } catch (const std::filesystem::filesystem_error&) {
    fail(ErrorKind::InvalidInput, "one of its strings is not Unicode");
  }
}

std::u32string to_utf32(const std::string& text) {
  try {
    return std::filesystem::path(text).u32string();
  } catch (const std::filesystem::filesystem_error&) {
    fail(ErrorKind::WriteFailed, "the string {:?} is not UTF-8, so NumPy cannot hold it", text);
  }
}

Tensor decode_strings(const Tensor& bytes, const Header& header) {
  const std::size_t length = header.element_size / header.word_size;
  std::vector<std::string> values(bytes.byte_size() / header.element_size);
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::string& value = values[index];
    if (header.word_size == 1) {
      value.assign(static_cast<const char*>(bytes.raw_data()) + index * length, length);
    } else {
      value = to_utf8({static_cast<const char32_t*>(bytes.raw_data()) + index * length, length});
    }
    value.erase(value.find_last_not_of('\0') + 1);
  }
  return Tensor::strings(std::move(values), header.shape);
}

/// One row of characters a string, padded with zeros.
Tensor encode_strings(const Tensor& tensor) {
  std::vector<std::u32string> values;
  std::int64_t longest = 1;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    values.push_back(to_utf32(tensor.string_at(index)));
    longest = std::max(longest, std::ssize(values.back()));
  }
  Tensor rows = Tensor::zeros(DType::UInt32, {tensor.size(), longest});
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    std::ranges::copy(values[index], &rows.mutable_data<std::uint32_t>()[index * longest]);
  }
  return rows;
}

Tensor decode_body(Tensor bytes, const Header& header) {
  const std::span<std::uint8_t> all = bytes.mutable_data<std::uint8_t>();
  if (header.big_endian) {
    for (std::size_t word = 0; word < all.size(); word += header.word_size) {
      std::ranges::reverse(all.subspan(word, header.word_size));
    }
  }
  if (header.fortran_order) bytes = to_row_major(bytes, header);
  if (header.dtype == DType::String) return decode_strings(bytes, header);
  if (header.dtype == DType::Bool) return bytes.cast(DType::Bool).reshaped(header.shape);
  return Tensor::view(header.dtype, bytes.raw_data(), header.shape,
                      std::make_shared<Tensor>(bytes));
}

void add_numpy_arrays(const std::string& name, const Tensor& tensor,
                      std::vector<TensorMap::Entry>& arrays) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::Sequence) {
    for (std::int64_t index = 0; index < tensor.size(); ++index) {
      add_numpy_arrays(format("{}.{}", name, index), tensor.items()[index], arrays);
    }
  } else if (dtype == DType::String ||
             std::ranges::count(kTypeCodes, dtype, &TypeCode::dtype) > 0) {
    arrays.push_back({name, tensor});
  } else if (tensor.has_value()) {
    const DType narrow = dtype == DType::Int4 || dtype == DType::Int2 ? DType::Int8 : DType::UInt8;
    const DType wider = is_floating(dtype) ? DType::Float32 : narrow;
    note("NumPy has no {}, so '{}' is taken as {}", dtype_name(dtype), name, dtype_name(wider));
    arrays.push_back({name, tensor.cast(wider)});
  }
}

}  // namespace

Tensor read_npy(std::uint64_t size, const ReadBytes& read) {
  const auto take = [&](std::uint64_t count) {
    if (count > size) fail(ErrorKind::InvalidInput, "it is truncated within its header");
    size -= count;
    std::string text(count, '\0');
    read(text.data(), count);
    return text;
  };
  if (take(kNpyMagic.size()) != kNpyMagic) fail(ErrorKind::InvalidInput, "it is not a NumPy array");
  const int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3) {
    fail(ErrorKind::InvalidInput, "it has version {} of NumPy's format; 1 to 3 are known", version);
  }
  const std::string length_bytes = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const Header header = parse_header(take(length));

  const std::uint64_t needed = body_size(header);
  if (needed != size) {
    fail(ErrorKind::InvalidInput, "it is {}: {} {} takes {} bytes, and {} follow the header",
         size < needed ? "truncated" : "longer than one array", dtype_name(header.dtype),
         shape_text(header.shape), needed, size);
  }
  Tensor bytes = Tensor::uninitialized(DType::UInt8, {static_cast<std::int64_t>(needed)});
  read(bytes.mutable_raw_data(), needed);
  return decode_body(std::move(bytes), header);
}

NpyFile encode_npy(const Tensor& tensor) {
  const bool is_text = tensor.dtype() == DType::String;
  const Tensor body = is_text ? encode_strings(tensor) : tensor;
  const std::string code =
      is_text ? format("U{}", body.shape()[1])
              : std::string(std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype)->code);
  std::string dictionary = format("{{'descr': '<{}', 'fortran_order': False, 'shape': (", code);
  for (const std::int64_t extent : tensor.shape()) dictionary += format("{},", extent);
  dictionary += ")}";

  // The elements start at a multiple of 64 bytes, after a line break.
  constexpr std::size_t kPrefixSize = 10;
  dictionary.append(63 - (kPrefixSize + dictionary.size()) % 64, ' ');
  dictionary += '\n';
  std::string header(kNpyMagic);
  header += {1, 0, static_cast<char>(dictionary.size()), static_cast<char>(dictionary.size() >> 8)};
  return {header + dictionary, body};
}

TensorMap as_numpy_arrays(const TensorMap& values) {
  std::vector<TensorMap::Entry> arrays;
  for (const auto& [name, tensor] : values) add_numpy_arrays(name, tensor, arrays);
  return TensorMap(std::move(arrays));
}

}  // namespace minirt::tools
