#pragma once

// What counts as a finding, besides the sanitizers' own.

#include <filesystem>
#include <string_view>

#include "core/function_ref.h"
#include "minirt/tensor.h"

namespace minirt::fuzz {

/// Aborts, which makes libFuzzer keep the input.
[[noreturn]] void report(std::string_view finding);

/// Runs `work`, which may throw an Error that names a cause, and must not take seconds of
/// processor time. Returns what libFuzzer expects: -1 keeps a slow input out of the corpus.
int check(FunctionRef<void()> work);

/// Reads every element, so that a dangling or short result is noticed.
void touch(const TensorMap& values);

/// A path in a folder that this process has to itself.
std::filesystem::path scratch_path(std::string_view name);
std::filesystem::path write_scratch_file(std::string_view name, std::string_view bytes);

}  // namespace minirt::fuzz
