#include "core/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace minirt {
namespace {

/// Whether the system saves the vector registers is for Highway to find out.
ProcessorFeatures ask_processor() {
  ProcessorFeatures features;
#if defined(__x86_64__)
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return features;
  features.avx512_vnni = (ecx & bit_AVX512VNNI) != 0;
  const bool has_second_page = eax >= 1;
  if (!has_second_page) return features;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  features.avx_vnni = (eax & bit_AVXVNNI) != 0;
  features.bfloat16_dots = (eax & bit_AVX512BF16) != 0;
#elif defined(__aarch64__)
  features.neon_dots = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  features.bfloat16_dots = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#endif
  return features;
}

}  // namespace

ProcessorFeatures& processor_features() {
  static ProcessorFeatures features = ask_processor();
  return features;
}

}  // namespace minirt
