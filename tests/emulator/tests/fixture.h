#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <vector>

#include "gmock/gmock.h"
#include "tessera/tests/emulator/emulator.h"

namespace tessera::emulator {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsNan;

// For calls that only set a test up. CUDA, cuBLAS and NCCL all succeed with 0.
template <typename Code>
void Ok(Code code, int line = __builtin_LINE()) {
  EXPECT_EQ(static_cast<int>(code), 0) << "at line " << line;
}

// Two streams and an event under the lazy schedule, and memory that lasts as long as the test.
class EmulatorTest : public ::testing::Test {
 protected:
  explicit EmulatorTest(int gpu = 0) {
    // The device's thread does not survive a fork, so a death test has to start the program anew.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    Ok(cudaSetDevice(gpu));
    Ok(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    Ok(cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking));
    Ok(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }

  ~EmulatorTest() override {
    memory_.clear();
    Ok(cudaEventDestroy(event_));
    Ok(cudaStreamDestroy(side_));
    Ok(cudaStreamDestroy(stream_));
  }

  template <typename T = float>
  T* Fresh(size_t count) {
    T* data = nullptr;
    Ok(cudaMalloc(&data, count * sizeof(T)));
    memory_.emplace_back(data, cudaFree);
    return data;
  }

  float* Pinned(float value) {
    float* data = nullptr;
    Ok(cudaMallocHost(&data, sizeof value));
    memory_.emplace_back(data, cudaFreeHost);
    *data = value;
    return data;
  }

  template <typename T = float>
  T* Upload(const std::vector<T>& values) {
    T* data = Fresh<T>(values.size());
    Ok(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault, stream_));
    Ok(cudaStreamSynchronize(stream_));
    return data;
  }

  // Waits for `stream_` alone.
  template <typename T>
  std::vector<T> Download(const T* data, size_t count) {
    std::vector<T> values(count);
    Ok(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDefault, stream_));
    Ok(cudaStreamSynchronize(stream_));
    return values;
  }

  template <typename Kernel, typename... Arguments>
  cudaError_t Launch(Kernel kernel, dim3 grid, dim3 block, Arguments... arguments) {
    const cudaLaunchConfig_t config = {.gridDim = grid, .blockDim = block, .stream = stream_};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
  }

  cudaStream_t stream_ = nullptr;
  cudaStream_t side_ = nullptr;
  cudaEvent_t event_ = nullptr;

 private:
  ScopedSchedule schedule_{{.streams = StreamOrder::kLazy}};
  std::vector<std::unique_ptr<void, cudaError_t (*)(void*)>> memory_;
};

}  // namespace tessera::emulator
