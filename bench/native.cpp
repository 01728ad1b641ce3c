// What bench/native.py calls: models through the public API, and probes of the memory's bandwidth.

#include <hwy/cache_control.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

#include "minirt/minirt.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/native.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Reads the block as several runs side by side.
template <int kRuns>
std::uint8_t read_runs(const std::uint8_t* block, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> d;
  auto seen = hn::Zero(d);
  for (std::size_t at = 0; at < bytes / kRuns; at += hn::Lanes(d)) {
#pragma GCC unroll 4
    for (int run = 0; run < kRuns; ++run) {
      seen = hn::Or(seen, hn::Load(d, block + run * (bytes / kRuns) + at));
    }
  }
  return hn::ReduceMax(d, seen);
}

std::uint8_t read_block(const std::uint8_t* block, std::size_t bytes, bool side_by_side) {
  return side_by_side ? read_runs<4>(block, bytes) : read_runs<1>(block, bytes);
}

void stream_block(const std::uint8_t* source, std::uint8_t* target, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> d;
  for (std::size_t at = 0; at < bytes; at += hn::Lanes(d)) {
    hn::Stream(hn::Load(d, source + at), d, target + at);
  }
  hwy::FlushStream();
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(read_block);
HWY_EXPORT(stream_block);

constexpr std::size_t kBlock = 1 << 20;

template <typename Work>
void for_each_block(std::size_t bytes, int threads, const Work& work) {
  std::atomic<std::size_t> next = 0;
  const auto claim_blocks = [&] {
    for (std::size_t block = next++; block < bytes / kBlock; block = next++) work(block * kBlock);
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(claim_blocks);
  claim_blocks();
}

struct Array {
  void* data;
  std::int32_t dtype;
  std::int32_t rank;
  const std::int64_t* shape;

  minirt::Tensor view() const {
    return minirt::Tensor::view(static_cast<minirt::DType>(dtype), data, {shape, shape + rank});
  }
};

struct Session {
  minirt::Model model;
  minirt::TensorMap inputs;
  minirt::TensorMap outputs;
};

extern "C" {
#pragma GCC visibility push(default)

/// Loads a model from "x" to "y" and runs it once. Null after an error, which it prints.
Session* open_session(const std::byte* model, std::size_t bytes, int threads, const Array* x,
                      const Array* y) try {
  Session session{minirt::Model::load_from_memory({model, bytes}, {.threads = threads}),
                  {{"x", x->view()}},
                  {{"y", y->view()}}};
  session.model.run_into(session.inputs, session.outputs);
  return new Session(std::move(session));
} catch (const minirt::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return nullptr;
}

void run_session(Session* session, int times) {
  for (int time = 0; time < times; ++time) {
    session->model.run_into(session->inputs, session->outputs);
  }
}

void close_session(Session* session) {
  delete session;
}

/// The probes take whole mebibytes, aligned to 64 bytes. Which of their two ways is the faster one
/// depends on the machine.
int probe_read(const std::uint8_t* data, std::size_t bytes, int threads, bool side_by_side) {
  std::atomic<int> seen = 0;
  for_each_block(bytes, threads, [&](std::size_t at) {
    seen |= HWY_DYNAMIC_DISPATCH(read_block)(data + at, kBlock, side_by_side);
  });
  return seen;
}

void probe_copy(const std::uint8_t* source, std::uint8_t* target, std::size_t bytes, int threads,
                bool streaming) {
  for_each_block(bytes, threads, [&](std::size_t at) {
    if (streaming) return HWY_DYNAMIC_DISPATCH(stream_block)(source + at, target + at, kBlock);
    std::memcpy(target + at, source + at, kBlock);
  });
}

#pragma GCC visibility pop
}

}  // namespace bench
#endif
