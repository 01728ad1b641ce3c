#pragma once

#include <string_view>

namespace minirt {

// These two are com.microsoft's Tokenizer and MurmurHash3, once their attributes have been checked.
constexpr std::string_view kTokenizeOp = "minirt::Tokenize";
constexpr std::string_view kMurmurHashOp = "minirt::MurmurHash";

}  // namespace minirt
