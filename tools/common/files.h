#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

namespace minirt::tools {

/// Opens a file that the user named. Throws an Error that says why it cannot be read.
std::ifstream open_file(const std::filesystem::path& path);

std::string read_text(const std::filesystem::path& path);

/// Makes the file hold all that `write` writes, or else leaves it as it was and throws.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(std::ostream&)>& write);

}  // namespace minirt::tools
