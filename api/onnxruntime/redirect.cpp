// A module for LD_AUDIT, which `minirt exec` sets. Whenever a program wants ONNX Runtime's library,
// by whatever name, path or RPATH, the loader takes the one that lies beside this module.
//
// It is loaded into every child process, so it uses nothing but the C library.

#include <dlfcn.h>
#include <fnmatch.h>
#include <link.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "minirt/export.h"

namespace {

char replacement[PATH_MAX];
bool is_loaded = false;

bool names_onnx_runtime(const char* path) {
  const char* slash = std::strrchr(path, '/');
  const char* name = slash != nullptr ? slash + 1 : path;
  // A wheel's own copy has a hash in its name.
  return fnmatch("libonnxruntime?(-+([0-9a-f])).so*(.+([0-9]))", name, FNM_EXTMATCH) == 0;
}

}  // namespace

MINIRT_API unsigned la_version(unsigned version) {
  Dl_info self;
  if (dladdr(replacement, &self) == 0) return 0;
  const auto folder = static_cast<int>(std::strrchr(self.dli_fname, '/') - self.dli_fname);
  std::snprintf(replacement, sizeof replacement, "%.*s/libonnxruntime.so", folder, self.dli_fname);
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

MINIRT_API unsigned la_objopen(link_map* map, Lmid_t /*space*/, uintptr_t* /*cookie*/) {
  is_loaded = is_loaded || std::strcmp(map->l_name, replacement) == 0;
  return 0;
}

/// The loader must come to know the library by each name that it is asked for, or it cannot check
/// the symbol versions. For one that is loaded already, it does so only if the search goes on under
/// that name. So then it is the first path which it tries that gets replaced.
MINIRT_API char* la_objsearch(const char* name, uintptr_t* /*cookie*/, unsigned /*stage*/) {
  const bool must_go_on = is_loaded && std::strchr(name, '/') == nullptr;
  return names_onnx_runtime(name) && !must_go_on ? replacement : const_cast<char*>(name);
}
