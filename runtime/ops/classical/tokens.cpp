// Operators that cut texts into tokens, and hash those.

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>

#include "core/function_ref.h"
#include "graph/ops/classical/strings.h"
#include "graph/shape_context.h"
#include "runtime/ops/classical/texts.h"
#include "runtime/ops/eager.h"
#include "runtime/run/node_setup.h"

namespace minirt {
namespace {

bool starts_letter(char byte) {
  return (byte & 0xc0) != 0x80;
}

/// Of UTF-8. It is 1 at the end, so that a search always moves on.
std::size_t first_letter_size(std::string_view text) {
  return text.empty() ? 1
                      : std::find_if(text.begin() + 1, text.end(), starts_letter) - text.begin();
}

class Tokenizer {
 public:
  using Take = FunctionRef<void(std::string_view)>;

  explicit Tokenizer(const Attributes& attributes)
      : least_letters_(attributes.integer("mincharnum")), separates_(attributes.has("separators")) {
    const std::vector<std::string> patterns =
        separates_ ? attributes.get<std::vector<std::string>>("separators")
                   : std::vector{attributes.text("tokenexp")};
    require(least_letters_ > 0, "mincharnum must be positive");
    require(!patterns.empty() && (separates_ || !patterns[0].empty()), "it has no pattern");
    if (patterns.size() == 1 && patterns[0] == (separates_ ? "" : ".")) {
      require(least_letters_ == 1, "mincharnum must be 1 if each letter is a token");
      return;
    }
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    for (const std::string& pattern : patterns) {
      check_interrupt();
      const RE2& compiled = patterns_.emplace_back(pattern, options);
      require(compiled.ok(), "its pattern is not valid: {}", compiled.error());
    }
    // The usual pattern is a run of some ASCII letters, which a table finds far sooner.
    static const RE2 run_of_letters(R"((\\w|\\d|\[(\w|\\w|\\d|[-'.])+\])\+)");
    is_run_ = !separates_ && RE2::FullMatch(patterns[0], run_of_letters);
    for (char letter = 1; is_run_ && letter < 127; ++letter)
      is_in_run_[letter] = RE2::FullMatch(std::string(1, letter), patterns_[0]);
  }

  void cut(std::string_view text, Pace& pace, Take take) const {
    pace.add(Pace::kAllocation + std::ssize(text));
    if (is_run_) return cut_runs(text, take);
    if (separates_ && !patterns_.empty()) return separate(text, pace, take);
    for (std::size_t at = 0; at < text.size();) {
      const std::optional<std::string_view> token =
          patterns_.empty() ? text.substr(at, first_letter_size(text.substr(at)))
                            : search(patterns_[0], text, at, pace);
      if (!token) return;
      at = token->data() - text.data();
      if (is_long_enough(*token) || patterns_.empty()) {
        take(*token);
        at += token->size();
      } else {
        at += first_letter_size(text.substr(at));
      }
    }
  }

 private:
  static std::optional<std::string_view> search(const RE2& pattern, std::string_view text,
                                                std::size_t start, Pace& pace) {
    pace.add(Pace::kAllocation + std::ssize(text) - static_cast<std::int64_t>(start));
    re2::StringPiece match;
    if (start > text.size() || !pattern.Match({text.data(), text.size()}, start, text.size(),
                                              RE2::UNANCHORED, &match, 1)) {
      return {};
    }
    return std::string_view(match.data(), match.size());
  }

  bool is_long_enough(std::string_view token) const {
    return std::ranges::count_if(token, starts_letter) >= least_letters_;
  }

  void cut_runs(std::string_view text, Take take) const {
    const auto is_in_run = [&](unsigned char byte) { return is_in_run_[byte]; };
    for (const char* end = text.begin(); end != text.end();) {
      const char* first = std::find_if(end, text.end(), is_in_run);
      end = std::find_if_not(first, text.end(), is_in_run);
      if (end - first >= least_letters_) take({first, end});
    }
  }

  /// Each separator cuts what the one before has left.
  void separate(std::string_view text, Pace& pace, Take take) const {
    MemoryCharge charge;
    charge.add(std::ssize(text), 2 * sizeof(std::string_view));
    std::vector<std::string_view> parts = {text};
    for (const RE2& pattern : patterns_) {
      for (const std::string_view part : std::exchange(parts, {})) {
        for (std::size_t at = 0; at < part.size();) {
          const std::optional<std::string_view> match = search(pattern, part, at, pace);
          const std::size_t end = match ? match->data() - part.data() : part.size();
          const std::string_view token = part.substr(at, end - at);
          if (is_long_enough(token)) parts.push_back(token);
          at = end +
               (match && !match->empty() ? match->size() : first_letter_size(part.substr(end)));
        }
      }
    }
    std::ranges::for_each(parts, take);
  }

  std::int64_t least_letters_;
  bool separates_;
  /// None if each letter is a token.
  std::deque<RE2> patterns_;
  bool is_run_ = false;
  std::array<bool, 256> is_in_run_ = {};
};

std::any compile_tokenizer(NodeSetup& setup) {
  return std::make_shared<const Tokenizer>(setup.node().attributes);
}

void tokenize(EagerCall& call) {
  const Tokenizer& tokenizer = *std::any_cast<const std::shared_ptr<const Tokenizer>&>(call.state);
  const Tensor& x = *call.inputs[0];
  const bool has_marks = call.node.attributes.flag("mark");
  // Each token is stored once, and so are the padding and the marks, which come first.
  Texts texts(3);
  texts.add(call.node.attributes.text("pad_value"));
  texts.add("\x02");
  texts.add("\x03");
  const ChargedArray<std::int64_t> ends(x.size());
  std::int64_t longest = 0;
  Pace pace;
  for (std::int64_t row = 0; row < x.size(); ++row) {
    const std::int64_t first = texts.size();
    tokenizer.cut(x.string_at(row), pace, [&](std::string_view token) { texts.add(token); });
    ends[row] = texts.size();
    longest = std::max(longest, ends[row] - first);
  }
  const std::int64_t width = longest + (has_marks && longest > 0 ? 2 : 0);
  Shape shape = x.shape();
  shape.push_back(width);
  const auto owner = std::make_shared<std::array<Tensor, 2>>(
      std::array{texts.into_tensor({texts.size()}), Tensor::uninitialized(DType::String, shape)});
  const auto* stored = static_cast<const std::string* const*>((*owner)[0].raw_data());
  auto* pointers = static_cast<const std::string**>((*owner)[1].mutable_raw_data());
  for (std::int64_t row = 0; row < x.size() && width > 0; ++row) {
    pace.add(width);
    const std::string** next = pointers + row * width;
    if (has_marks) *next++ = stored[1];
    next = std::copy(stored + (row > 0 ? ends[row - 1] : 3), stored + ends[row], next);
    if (has_marks) *next++ = stored[2];
    std::fill(next, pointers + (row + 1) * width, stored[0]);
  }
  call.outputs[0] = Tensor::view(DType::String, (*owner)[1].raw_data(), shape, owner);
}

/// Appleby's MurmurHash3, in its form for 32 bits.
std::uint32_t murmur_hash(std::string_view bytes, std::uint32_t seed) {
  std::uint32_t hash = seed;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::size_t size = std::min<std::size_t>(rest.size(), 4);
    std::uint32_t word = 0;
    std::memcpy(&word, rest.data(), size);
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (size == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
    rest.remove_prefix(size);
  }
  hash ^= static_cast<std::uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return hash ^ hash >> 16;
}

void hash_elements(EagerCall& call) {
  const Tensor& x = *call.inputs[0];
  const auto seed = static_cast<std::uint32_t>(call.node.attributes.integer("seed"));
  call.outputs[0] = Tensor::uninitialized(call.node.output()->type.dtype, x.shape());
  auto* hashes = static_cast<std::uint32_t*>(call.outputs[0].mutable_raw_data());
  const std::size_t size = dtype_size(x.dtype());
  Pace pace;
  for (std::int64_t index = 0; index < x.size(); ++index) {
    const std::string_view bytes =
        x.dtype() == DType::String
            ? std::string_view(x.string_at(index))
            : std::string_view(static_cast<const char*>(x.raw_data()) + index * size, size);
    pace.add(8 + std::ssize(bytes));
    hashes[index] = murmur_hash(bytes, seed);
  }
}

}  // namespace

void implement_token_operators(ImplementationTable& table) {
  table[std::string(kTokenizeOp)] = {.run = tokenize, .setup = compile_tokenizer};
  table[std::string(kMurmurHashOp)] = {.run = hash_elements};
}

}  // namespace minirt
