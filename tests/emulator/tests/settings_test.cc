// Each runs in a process of its own, as the settings are read once.
#include <cublas_v2.h>

#include <cstdlib>

#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

class SettingsTest : public ::testing::Test {
 protected:
  SettingsTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static cudaStream_t StartWith(const char* name, const char* value) {
    setenv(name, value, /*replace=*/1);
    cudaStream_t stream = nullptr;
    Ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
  }
};

TEST_F(SettingsTest, AnUnknownFaultEndsTheProcess) {
  EXPECT_DEATH(StartWith("TESSERA_EMULATOR_FAULTS", "no-cudnn,no-luck"),
               "'no-luck' is not a fault");
}

TEST_F(SettingsTest, AQueueHoldsAtLeastOneLaunch) {
  EXPECT_DEATH(cudaStreamQuery(StartWith("TESSERA_EMULATOR_QUEUE_DEPTH", "0")), "at least 1");
}

TEST_F(SettingsTest, CountsOfTheWholeRunArePrintedAtExit) {
  const auto multiply = [] {
    cudaStream_t stream = StartWith("TESSERA_EMULATOR_COUNTS", "1");
    cublasHandle_t handle = nullptr;
    Ok(cublasCreate(&handle));
    Ok(cublasSetStream(handle, stream));
    float* data = nullptr;
    Ok(cudaMalloc(&data, 1024));
    const float one = 1;
    for (const int stride : {8, 4}) {
      Ok(cublasGemmStridedBatchedEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 8, 8, 8, &one, data,
                                    CUDA_R_16BF, 8, stride, data, CUDA_R_16BF, 8, 0, &one,
                                    data + 128, CUDA_R_32F, 8, 64, 2, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT));
      ResetCallCounts();
    }
    Ok(cublasDestroy(handle));
    std::exit(0);
  };
  EXPECT_EXIT(multiply(), ::testing::ExitedWithCode(0),
              ::testing::HasSubstr(R"(emulated GPU: counts {"gemms": 2, "cublaslt_gemms": 0, )"
                                   R"("misaligned_gemms": 1, "fused_attentions": 0})"));
}

}  // namespace
}  // namespace tessera::emulator
