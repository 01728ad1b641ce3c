#include "graph/onnx/codebooks.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "core/format.h"

namespace minirt {
namespace {

struct Codebook {
  std::string_view name;
  int width;
  std::array<int, 8> values;
  /// Each entry is an index of this many bits into the values, starting from a byte's low bits.
  int bits;
  std::string_view hex_bytes;
};

// The list is generated from ONNX's reference implementation.
constexpr Codebook kCodebooks[] = {
#include <gguf_codebooks.inc>
};

}  // namespace

Tensor gguf_codebook(std::string_view name) {
  const Codebook* book = std::ranges::find(kCodebooks, name, &Codebook::name);
  if (book == std::end(kCodebooks)) fail(ErrorKind::Unsupported, "there is no codebook '{}'", name);
  std::vector<float> entries;
  for (std::string_view hex = book->hex_bytes; !hex.empty(); hex.remove_prefix(2)) {
    int byte = 0;
    std::from_chars(hex.begin(), hex.begin() + 2, byte, 16);
    for (int shift = 0; shift < 8; shift += book->bits) {
      entries.push_back(
          static_cast<float>(book->values.at(byte >> shift & ((1 << book->bits) - 1))));
    }
  }
  return Tensor::copy_of(entries, {std::ssize(entries) / book->width, book->width});
}

}  // namespace minirt
