// Operators that make new strings, match them, or read numbers from them.

#include <re2/re2.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <locale>
#include <memory>
#include <unordered_set>

#include "core/dtype.h"
#include "core/function_ref.h"
#include "core/limits.h"
#include "core/memory.h"
#include "graph/ops/elementwise.h"
#include "graph/shape_context.h"
#include "runtime/ops/classical/texts.h"
#include "runtime/ops/eager.h"
#include "runtime/run/node_setup.h"

namespace minirt {
namespace {

bool is_space(char letter) {
  return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

void skip_spaces(std::string_view& text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
}

/// As std::string_view::find.
std::size_t find_space(std::string_view text) {
  const auto* space = std::ranges::find_if(text, is_space);
  return space != text.end() ? space - text.begin() : std::string_view::npos;
}

/// A number with a fraction is truncated if T is an integer.
template <typename T>
T parse_number(std::string_view text) {
  skip_spaces(text);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  if (text.starts_with('+')) text.remove_prefix(1);
  T number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc{} && end == text.end()) return number;
  require(std::is_integral_v<T> && error != std::errc::result_out_of_range,
          "'{}' is not a number, or is out of range", text);
  return Tensor::scalar(parse_number<double>(text)).cast(dtype_of<T>()).template data<T>().front();
}

/// The shortest text that reads back as the same number.
template <typename T>
std::string number_text(T number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "INF" : "-INF";
  return format("{}", number);
}

/// T holds every value of the numeric type.
template <typename T>
void cast_through(EagerCall& call, DType target) {
  const Tensor& x = *call.inputs[0];
  if (target == DType::String) {
    Texts texts(x.size());
    const Tensor numbers = x.cast(dtype_of<T>());
    for (const T number : numbers.data<T>()) texts.add(number_text(number));
    call.outputs[0] = texts.into_tensor(x.shape());
    return;
  }
  const ChargedArray<T> numbers(x.size());
  Pace pace;
  for (std::int64_t index = 0; index < x.size(); ++index) {
    pace.add(Pace::kAllocation + std::ssize(x.string_at(index)));
    numbers[index] = parse_number<T>(x.string_at(index));
  }
  call.outputs[0] = Tensor::uninitialized(target, x.shape());
  convert_elements(dtype_of<T>(), numbers.data(), target, call.outputs[0].mutable_raw_data(),
                   x.size(), cast_mode(call.node.attributes));
}

bool casts_strings(const Node& node) {
  return (node.input(0)->type.dtype == DType::String) !=
         (node.output()->type.dtype == DType::String);
}

void cast_strings(EagerCall& call) {
  const DType target = call.node.attributes.dtype("to");
  const DType numeric = target == DType::String ? call.inputs[0]->dtype() : target;
  if (numeric == DType::String) {
    call.outputs[0] = *call.inputs[0];
  } else if (numeric == DType::UInt64) {
    cast_through<std::uint64_t>(call, target);
  } else if (!is_floating(numeric)) {
    cast_through<std::int64_t>(call, target);
  } else if (target == DType::String && numeric != DType::Float64) {
    cast_through<float>(call, target);
  } else {
    cast_through<double>(call, target);
  }
}

/// The element of a tensor that broadcasting puts at a place in a larger shape.
const std::string& broadcast_element(const Tensor& tensor, const Shape& shape, std::int64_t place) {
  if (tensor.size() == 1) return tensor.string_at(0);
  if (tensor.shape() == shape) return tensor.string_at(place);
  std::int64_t index = 0;
  std::int64_t stride = 1;
  auto whole = shape.rbegin();
  for (auto own = tensor.shape().rbegin(); own != tensor.shape().rend(); ++own, ++whole) {
    index += place % *whole % *own * stride;
    place /= *whole;
    stride *= *own;
  }
  return tensor.string_at(index);
}

void concat_strings(EagerCall& call) {
  const Tensor& left = *call.inputs[0];
  const Tensor& right = *call.inputs[1];
  const Shape shape =
      to_extents(broadcast_shapes(to_dims(left.shape()), to_dims(right.shape()))).value();
  const std::int64_t count = element_count(shape);
  Texts texts(count);
  for (std::int64_t place = 0; place < count; ++place) {
    const std::string& start = broadcast_element(left, shape, place);
    const std::string& end = broadcast_element(right, shape, place);
    std::string text;
    text.reserve(start.size() + end.size());
    texts.add(std::move(text.append(start).append(end)));
  }
  call.outputs[0] = texts.into_tensor(shape);
}

/// As Python's str.split does. With no delimiter, it splits at runs of white space. Returns the
/// number of parts.
std::int64_t split_text(std::string_view text, std::string_view delimiter, std::int64_t most_splits,
                        FunctionRef<void(std::string_view)> take_part) {
  for (std::int64_t count = 0;; ++count) {
    if (delimiter.empty()) {
      skip_spaces(text);
      if (text.empty()) return count;
    }
    std::size_t end = delimiter.empty() ? find_space(text) : text.find(delimiter);
    if (count == most_splits) end = std::string_view::npos;
    take_part(text.substr(0, end));
    if (end == std::string_view::npos) return count + 1;
    text.remove_prefix(end + delimiter.size());
  }
}

void split_strings(EagerCall& call) {
  const Tensor& x = *call.inputs[0];
  const auto delimiter = call.node.attributes.get_or<std::string>("delimiter", "");
  const auto most_splits = call.node.attributes.get_or<std::int64_t>("maxsplit", -1);
  call.outputs[1] = Tensor::uninitialized(DType::Int64, x.shape());
  const std::span counts = call.outputs[1].mutable_data<std::int64_t>();
  Pace pace;
  for (std::int64_t index = 0; index < x.size(); ++index) {
    pace.add(std::ssize(x.string_at(index)));
    counts[index] = split_text(x.string_at(index), delimiter, most_splits,
                               [&](std::string_view) { pace.add(); });
  }
  Shape shape = x.shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  Texts texts(element_count(shape));
  for (std::int64_t index = 0; index < x.size(); ++index) {
    split_text(x.string_at(index), delimiter, most_splits,
               [&](std::string_view part) { texts.add(part); });
    while (texts.size() < (index + 1) * shape.back()) texts.add("");
  }
  call.outputs[0] = texts.into_tensor(shape);
}

/// By Unicode's simple mappings, whatever the host's locale.
std::string with_case(std::string text, bool is_upper) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    const char first = is_upper ? 'a' : 'A';
    for (char& letter : text)
      letter =
          static_cast<char>(letter ^ (static_cast<unsigned char>(letter - first) < 26 ? 32 : 0));
    return text;
  }
  static const std::locale unicode("C.UTF-8");
  const auto& codec = std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(unicode);
  std::wstring letters(text.size(), 0);
  std::mbstate_t state = {};
  const char* read = nullptr;
  wchar_t* decoded = nullptr;
  require(codec.in(state, text.data(), text.data() + text.size(), read, letters.data(),
                   letters.data() + letters.size(), decoded) == std::codecvt_base::ok,
          "'{}' is not UTF-8", text);
  for (wchar_t& letter : letters) {
    letter = is_upper ? std::toupper(letter, unicode) : std::tolower(letter, unicode);
  }
  std::string result(letters.size() * codec.max_length(), 0);
  const wchar_t* encoded = nullptr;
  char* end = nullptr;
  codec.out(state, letters.data(), decoded, encoded, result.data(), result.data() + result.size(),
            end);
  return {result.data(), end};
}

using StopWords = std::unordered_set<std::string>;

std::any index_stop_words(NodeSetup& setup) {
  const Attributes& attributes = setup.node().attributes;
  StopWords words;
  for (const std::string& word : attributes.get_or<std::vector<std::string>>("stopwords", {}))
    words.insert(attributes.flag("is_case_sensitive") ? word : with_case(word, false));
  return words;
}

void normalize_strings(EagerCall& call) {
  const Attributes& attributes = call.node.attributes;
  const Tensor& x = *call.inputs[0];
  Shape shape = x.shape();
  require(shape == Shape{x.size()} || shape == Shape{1, x.size()},
          "the input must be one row, not {}", shape_text(shape));
  const std::size_t action = attributes.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const bool heeds_case = attributes.flag("is_case_sensitive");
  const auto& stop_words = std::any_cast<const StopWords&>(call.state);
  Texts words(x.size());
  Pace pace;
  for (std::int64_t index = 0; index < x.size(); ++index) {
    const std::string& word = x.string_at(index);
    pace.add(Pace::kAllocation + std::ssize(word));
    const bool is_dropped =
        !stop_words.empty() &&
        (heeds_case ? stop_words.contains(word) : stop_words.contains(with_case(word, false)));
    if (!is_dropped) words.add(action == 0 ? word : with_case(word, action == 2));
  }
  if (words.size() == 0) words.add("");
  shape.back() = words.size();
  call.outputs[0] = words.into_tensor(shape);
}

std::any compile_pattern(NodeSetup& setup) {
  auto pattern = std::make_shared<const RE2>(
      setup.node().attributes.get_or<std::string>("pattern", ""), RE2::Quiet);
  require(pattern->ok(), "its pattern is not valid: {}", pattern->error());
  return pattern;
}

void match_strings(EagerCall& call) {
  const RE2& pattern = *std::any_cast<const std::shared_ptr<const RE2>&>(call.state);
  const Tensor& x = *call.inputs[0];
  call.outputs[0] = Tensor::uninitialized(DType::Bool, x.shape());
  const std::span matches = call.outputs[0].mutable_data<bool>();
  Pace pace;
  for (std::int64_t index = 0; index < x.size(); ++index) {
    const std::string& text = x.string_at(index);
    // At worst, each byte takes a step in each of the pattern's states.
    pace.add(Pace::kAllocation + std::ssize(text) * pattern.ProgramSize());
    matches[index] = RE2::FullMatch(text, pattern);
  }
}

}  // namespace

void implement_string_operators(ImplementationTable& table) {
  table["Cast"].run = cast_strings;
  table["Cast"].is_eager = casts_strings;
  table["StringConcat"] = {.run = concat_strings};
  table["RegexFullMatch"] = {.run = match_strings, .setup = compile_pattern};
  table["StringSplit"] = {.run = split_strings};
  table["StringNormalizer"] = {.run = normalize_strings, .setup = index_stop_words};
}

}  // namespace minirt
