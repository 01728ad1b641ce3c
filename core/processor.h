#pragma once

namespace minirt {

/// The instructions that kernels use beyond those of Highway's targets.
struct ProcessorFeatures {
  /// Dot products of bytes, for the vectors of AVX2, of AVX-512 and of NEON.
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool neon_dots = false;
  /// Dot products of bfloat16, for the vectors of AVX-512 or of NEON.
  bool bfloat16_dots = false;
};

/// A test may take some away, and so reach the kernels of other processors.
ProcessorFeatures& processor_features();

}  // namespace minirt
