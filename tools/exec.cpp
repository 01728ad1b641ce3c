#include "tools/exec.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>

#include "minirt/version.h"
#include "tools/common/console.h"

namespace minirt::tools {
namespace {

namespace fs = std::filesystem;

/// The one that the command was loaded with, in a build folder, a prefix or a wheel.
fs::path library_folder() {
  Dl_info library{};
  dladdr(version().data(), &library);
  return fs::canonical(library.dli_fname).parent_path();
}

void prepend(const char* variable, const std::string& entry) {
  if (entry.find(':') != std::string::npos) {
    fail(ErrorKind::InvalidArgument, "{} cannot hold '{}'; move minirt to a path with no colon",
         variable, entry);
  }
  const char* rest = std::getenv(variable);
  const std::string entries = rest != nullptr ? rest : "";
  if ((':' + entries + ':').find(':' + entry + ':') == 0) return;
  setenv(variable, (entries.empty() ? entry : entry + ':' + entries).c_str(), 1);
}

void redirect_libraries(const fs::path& libraries) {
  const fs::path module = libraries / "onnxruntime/libminirt_redirect.so";
  // The loader would only warn, and the program would then run on ONNX Runtime after all.
  if (!fs::exists(module)) fail(ErrorKind::InvalidArgument, "{} is missing", module.string());
  prepend("LD_AUDIT", module);
  // Under LD_AUDIT, the thread-local storage of a program's libraries must fit into a reserve, and
  // that of some, such as jemalloc, is larger than the default one.
  prepend("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=8192");
}

void redirect_imports(const fs::path& libraries, const fs::path& program) {
  // In a build folder, a prefix and a wheel.
  for (const char* package : {"../python/minirt", "minirt/python/minirt", ".."}) {
    const fs::path folder = (libraries / package / "dropin").lexically_normal();
    if (fs::is_directory(folder)) return prepend("PYTHONPATH", folder);
  }
  if (!program.filename().string().starts_with("python")) return;
  print_diagnostic(
      "warning",
      "minirt was built without its Python module, so `import onnxruntime` does not give minirt");
}

}  // namespace

char** program_to_exec(char** argv) {
  if (argv[0] == nullptr || argv[1] == nullptr || std::string_view(argv[1]) != "exec")
    return nullptr;
  char** program = argv + 2;
  if (*program != nullptr && std::string_view(*program) == "--") {
    ++program;
  } else if (*program != nullptr && **program == '-') {
    return nullptr;  // An option of our own.
  }
  return *program != nullptr ? program : nullptr;
}

int exec(char** program) {
  constexpr int kOwnFailure = 125;
  constexpr int kCannotRun = 126;
  constexpr int kNotFound = 127;
  try {
    const fs::path libraries = library_folder();
    redirect_libraries(libraries);
    redirect_imports(libraries, *program);
  } catch (const std::exception& error) {
    print_diagnostic("error", error.what());
    return kOwnFailure;
  }
  execvp(*program, program);
  const int cause = errno;
  print_diagnostic("error", format("cannot run '{}': {}", *program, std::strerror(cause)));
  return cause == ENOENT ? kNotFound : kCannotRun;
}

}  // namespace minirt::tools
