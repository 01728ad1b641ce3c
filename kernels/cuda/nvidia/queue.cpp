#include "kernels/cuda/nvidia/queue.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

namespace minirt::cuda {
namespace {

class StreamQueue;
thread_local StreamQueue* current_queue = nullptr;

class StreamQueue : public DeviceQueue {
 public:
  explicit StreamQueue(int ordinal) : ordinal_(ordinal) {
    const DeviceScope scope(ordinal);
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream");
    stream_.reset(created);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
    // With unified addressing, kernels reach this host memory by the same pointer.
    void* pinned = nullptr;
    check(cudaHostAlloc(&pinned, sizeof(Fault), cudaHostAllocMapped), "pin host memory");
    fault_.reset(new (pinned) Fault{});
  }

  void run(FunctionRef<void()> work) override {
    const DeviceScope scope(ordinal_);
    StreamQueue* const outer = std::exchange(current_queue, this);
    try {
      work();
      wait();
    } catch (...) {
      cudaStreamSynchronize(stream());  // The first error is the one to report.
      fault_->clear();
      current_queue = outer;
      throw;
    }
    current_queue = outer;
  }

  void follow(void* other) override {
    check(cudaEventRecord(event_.get(), static_cast<cudaStream_t>(other)), "use the given stream");
    check(cudaStreamWaitEvent(stream(), event_.get()), "wait for the given stream");
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream()), "copy memory");
  }

  void wait() override {
    check(cudaStreamSynchronize(stream()), "finish its work");
    fault_->throw_if_set();
  }

  std::function<void()> record(FunctionRef<void()> work) override {
    // In this mode, what other threads do meanwhile is not restricted.
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "begin a graph");
    cudaGraph_t captured = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream(), &captured) == cudaSuccess) cudaGraphDestroy(captured);
      throw;
    }
    check(cudaStreamEndCapture(stream(), &captured), "record a graph");
    const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
    cudaGraphExec_t instance = nullptr;
    check(cudaGraphInstantiate(&instance, captured, 0), "instantiate a graph");
    const std::shared_ptr<CUgraphExec_st> executable(instance, cudaGraphExecDestroy);
    return [executable] {
      check(cudaGraphLaunch(executable.get(), current_stream()), "launch a graph");
    };
  }

  cudaStream_t stream() const { return stream_.get(); }
  Fault* fault() const { return fault_.get(); }
  std::shared_ptr<void>& cudnn_handle() { return cudnn_handle_; }

 private:
  int ordinal_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
  Owned<Fault*, cudaFreeHost> fault_;
  std::shared_ptr<void> cudnn_handle_;
};

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that no later call is blamed.
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::OutOfMemory : ErrorKind::RunFailed,
       "the GPU failed to {}: {}", action, cudaGetErrorString(status));
}

DeviceScope::DeviceScope(int ordinal) : inner_(ordinal) {
  check(cudaGetDevice(&outer_), "name the current device");
  check(cudaSetDevice(ordinal), "become the current device");
}

DeviceScope::~DeviceScope() {
  if (outer_ != inner_) cudaSetDevice(outer_);
}

std::unique_ptr<DeviceQueue> make_stream_queue(int ordinal) {
  return std::make_unique<StreamQueue>(ordinal);
}

cudaStream_t current_stream() {
  return current_queue->stream();
}

std::shared_ptr<void>& current_cudnn_handle() {
  return current_queue->cudnn_handle();
}

Fault* current_fault() {
  return current_queue->fault();
}

void launch_kernel(const void* kernel, const void* parameter, std::int64_t blocks,
                   std::size_t shared_bytes) {
  constexpr std::int64_t kMostBlocks = std::numeric_limits<std::int32_t>::max();
  const dim3 grid(static_cast<unsigned>(std::min(blocks, kMostBlocks)));
  std::array<void*, 1> parameters = {const_cast<void*>(parameter)};
  check(cudaLaunchKernel(kernel, grid, dim3(kThreads), parameters.data(), shared_bytes,
                         current_stream()),
        "launch a kernel");
}

void fill_with_zeros(void* target, std::size_t bytes) {
  check(cudaMemsetAsync(target, 0, bytes, current_stream()), "clear memory");
}

}  // namespace minirt::cuda
