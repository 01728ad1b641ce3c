// The library's entry point, and what stands in the slots that minirt does not implement.

#include "api/onnxruntime/table.h"

#include <array>
#include <cstdint>
#include <utility>

#include "minirt/export.h"

namespace minirt::ort {
namespace {

OrtStatus* not_implemented(const char* name) noexcept {
  return status_of([&] {
    throw Failure(ORT_NOT_IMPLEMENTED, std::string("minirt does not implement ") + name);
  });
}

template <typename Name, typename Result, typename... Arguments>
auto stand_in(Result (* /*slot*/)(Arguments...), Name /*name*/) {
  return [](Arguments...) noexcept -> Result {
    if constexpr (std::is_same_v<Result, OrtStatus*>) {
      return not_implemented(Name()());
    } else {
      return Result();
    }
  };
}

/// Its caller removes the arguments, so one type serves for any function that returns a pointer.
using LaterFunction = OrtStatus* (*)() noexcept;

OrtStatus* later_than_header(std::size_t index) noexcept {
  return status_of([&] {
    const std::string name = "the function at index " + std::to_string(index) + " of the table";
    throw Failure(ORT_NOT_IMPLEMENTED, "minirt does not implement " + name);
  });
}

/// The header's functions, and then room for those of later versions. Some clients copy a table
/// as large as their own header has it, whichever version they ask for.
template <typename Api, std::size_t kLater>
struct Table {
  static constexpr std::size_t kKnown = sizeof(Api) / sizeof(LaterFunction);

  template <std::size_t... kIndices>
  static std::array<LaterFunction, kLater> stand_ins(std::index_sequence<kIndices...> /*all*/) {
    return {[]() noexcept { return later_than_header(kKnown + kIndices); }...};
  }

  Api api = {};
  std::array<LaterFunction, kLater> later = stand_ins(std::make_index_sequence<kLater>());
};

#define MINIRT_FUNCTION(name) table.api.name = stand_in(table.api.name, [] { return #name; });

/// C# reads this table as it starts, so it must exist although nothing in it is implemented.
const OrtCompileApi* compile_api() {
  static const auto filled = [] {
    Table<OrtCompileApi, 32> table;
#include "OrtCompileApi.inc"
    return table;
  }();
  return &filled.api;
}

auto make_table() {
  Table<OrtApi, 225> table;
#include "OrtApi.inc"
  // Of the later functions, GetExperimentalFunction returns no status.
  constexpr std::size_t kExperimental = 422;
  if constexpr (kExperimental >= table.kKnown) {
    table.later[kExperimental - table.kKnown] = []() noexcept -> OrtStatus* { return nullptr; };
  }
  for (const auto add_functions :
       {add_status_functions, add_environment_functions, add_key_value_functions,
        add_memory_functions, add_type_functions, add_tensor_functions, add_string_functions,
        add_container_functions, add_option_functions, add_provider_functions,
        add_session_functions, add_metadata_functions, add_run_functions, add_binding_functions}) {
    add_functions(table.api);
  }
  table.api.GetCompileApi = compile_api;
  table.api.GetBuildInfoString = [] { return "minirt " MINIRT_VERSION; };
  return table;
}

#undef MINIRT_FUNCTION

/// A version only ever adds functions at the end, so one table serves them all.
const OrtApi* api_of_version(std::uint32_t version) noexcept {
  static const auto table = make_table();
  return version >= 1 && version <= MINIRT_NEWEST_ORT_API ? &table.api : nullptr;
}

}  // namespace
}  // namespace minirt::ort

MINIRT_API const OrtApiBase* OrtGetApiBase() noexcept {
  // Bindings compare the version with their own, so it is that of the interface.
  static constexpr OrtApiBase kBase = {minirt::ort::api_of_version,
                                       []() noexcept { return "1.32.0"; }};
  return &kBase;
}
