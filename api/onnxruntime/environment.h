#pragma once

/// For the sessions that have no threads of their own.
struct OrtThreadingOptions {
  int threads = 0;
  bool flush_denormals = false;
};

struct OrtEnv {
  OrtThreadingOptions threading;
};
