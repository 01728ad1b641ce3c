// Linked into each program of the sanitized build. ASAN_OPTIONS and UBSAN_OPTIONS override these.

// A report aborts, so that no test can take it for the exit code of an expected error. Containers
// are not checked, since protobuf's are also used by code that is not instrumented.
extern "C" const char* __asan_default_options() {
  return "abort_on_error=1:allocator_may_return_null=1:detect_container_overflow=0:"
         "external_symbolizer_path=" MINIRT_SYMBOLIZER;
}

extern "C" const char* __ubsan_default_options() {
  return "halt_on_error=1:abort_on_error=1:print_stacktrace=1";
}

// glibc's newlocale loses its copy of LOCPATH, which a test sets.
extern "C" const char* __lsan_default_suppressions() {
  return "leak:argz_add_sep";
}
