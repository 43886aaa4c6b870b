#include <cublas_v2.h>

#include <array>
#include <utility>

#include "tessera/tensor/dtype.h"
#include "tessera/tests/emulator/tests/fixture.h"

namespace tessera::emulator {
namespace {

// By default [1 2 3; 4 5 6] times [1 0; 0 1; 1 1], which is [4 5; 10 11].
class CublasTest : public EmulatorTest {
 protected:
  CublasTest() {
    Ok(cublasCreate(&handle_));
    Ok(cublasSetStream(handle_, stream_));
  }
  ~CublasTest() override { Ok(cublasDestroy(handle_)); }

  struct Arguments {
    cublasOperation_t a_operation = CUBLAS_OP_N;
    int lda = 2;
    int ldb = 3;
    int ldc = 2;
    float alpha = 1;
    float beta = 0;
    cudaDataType a_type = CUDA_R_32F;
    cudaDataType b_type = CUDA_R_32F;
    cudaDataType c_type = CUDA_R_32F;
    cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
    int batches = 1;
    int c_stride = 0;
  };

  cublasStatus_t Multiply(const Arguments& with) {
    return cublasGemmStridedBatchedEx(handle_, with.a_operation, CUBLAS_OP_N, 2, 2, 3, &with.alpha,
                                      a_, with.a_type, with.lda, 0, b_, with.b_type, with.ldb, 0,
                                      &with.beta, c_, with.c_type, with.ldc, with.c_stride,
                                      with.batches, with.compute, CUBLAS_GEMM_DEFAULT);
  }

  // The arrays of pointers are filled by work that is queued, and has not run.
  void MultiplyInto(const std::vector<const void*>& results) {
    const auto array = [&](const std::vector<const void*>& pointers) {
      void** late = Fresh<void*>(pointers.size());
      return std::pair(late, Upload(pointers));
    };
    const size_t count = results.size();
    const std::array arrays{array(std::vector(count, a_)), array(std::vector(count, b_)),
                            array(results)};
    for (const auto& [late, source] : arrays) {
      Ok(cudaMemcpyAsync(static_cast<void*>(late), static_cast<const void*>(source),
                         count * sizeof(void*), cudaMemcpyDefault, stream_));
    }
    const Arguments with;
    Ok(cublasGemmBatchedEx(handle_, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 3, &with.alpha, arrays[0].first,
                           with.a_type, with.lda, arrays[1].first, with.b_type, with.ldb,
                           &with.beta, arrays[2].first, with.c_type, with.ldc,
                           static_cast<int>(count), with.compute, CUBLAS_GEMM_DEFAULT));
    Ok(cudaStreamSynchronize(stream_));
  }

  BFloat16* UploadBFloat16(const std::vector<float>& values) {
    return Upload(std::vector<BFloat16>(values.begin(), values.end()));
  }

  cublasHandle_t handle_ = nullptr;
  const void* a_ = Upload({1, 4, 2, 5, 3, 6});
  const void* b_ = Upload({1, 0, 1, 0, 1, 1});
  float* c_ = Fresh(8);
};

TEST_F(CublasTest, MultipliesByColumnsAndReadsCOnlyWithABeta) {
  Ok(Multiply({}));
  EXPECT_THAT(Download(c_, 4), ElementsAre(4, 10, 5, 11));
  a_ = Upload({1, 2, 3, 4, 5, 6});
  Ok(Multiply({.a_operation = CUBLAS_OP_T, .lda = 3, .alpha = 2, .beta = 1}));
  EXPECT_THAT(Download(c_, 4), ElementsAre(12, 30, 15, 33));
}

TEST_F(CublasTest, AWrongLeadingDimensionIsCaught) {
  EXPECT_EQ(Multiply({.lda = 1}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Multiply({.a_operation = CUBLAS_OP_T, .lda = 2}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Multiply({.ldb = 2}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Multiply({.ldc = 1}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_DEATH(Multiply({.lda = 3}), "A ends 8 bytes past its allocation");
}

TEST_F(CublasTest, OperandsMustBeOnTheDeviceAndApartFromC) {
  const std::vector<float> on_host(6);
  b_ = on_host.data();
  EXPECT_DEATH(Multiply({}), "B is not in device memory");
  b_ = c_;
  EXPECT_DEATH(Multiply({}), "also one of its inputs");
}

TEST_F(CublasTest, TypesMustGoTogether) {
  EXPECT_EQ(Multiply({.a_type = CUDA_R_16BF}), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Multiply({.c_type = CUDA_R_16BF}), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Multiply({.a_type = CUDA_R_16BF, .b_type = CUDA_R_16BF, .compute = CUBLAS_COMPUTE_16F}),
            CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_F(CublasTest, BFloat16IsSummedInFloatAndRoundedOnce) {
  a_ = UploadBFloat16({256, 256, 1, 1, 1, 2});
  b_ = UploadBFloat16({1, 1, 1, 0, 0, 0});
  Ok(Multiply({.a_type = CUDA_R_16BF, .b_type = CUDA_R_16BF}));
  EXPECT_THAT(Download(c_, 2), ElementsAre(258, 259));
  Ok(Multiply({.a_type = CUDA_R_16BF, .b_type = CUDA_R_16BF, .c_type = CUDA_R_16BF}));
  const std::vector<BFloat16> rounded = Download(reinterpret_cast<BFloat16*>(c_), 2);
  EXPECT_THAT(std::vector<float>(rounded.begin(), rounded.end()), ElementsAre(258, 260));
}

TEST_F(CublasTest, BatchesMayInterleaveButNotOverlap) {
  Ok(Multiply({.ldc = 4, .batches = 2, .c_stride = 2}));
  EXPECT_THAT(Download(c_, 8), ElementsAre(4, 10, 4, 10, 5, 11, 5, 11));
  EXPECT_DEATH(Multiply({.batches = 2, .c_stride = 3}), "overlap");
  EXPECT_DEATH(Multiply({.ldc = 3, .batches = 2, .c_stride = 2}), "overlap");
}

TEST_F(CublasTest, ABatchsPointersAreReadAndCheckedWhenItRuns) {
  MultiplyInto({c_ + 4, c_});
  EXPECT_THAT(Download(c_, 8), ElementsAre(4, 10, 5, 11, 4, 10, 5, 11));
  EXPECT_DEATH(MultiplyInto({c_, c_}), "overlap");
  EXPECT_DEATH(MultiplyInto({c_ + 1}), "not aligned to 16 bytes");
  EXPECT_DEATH(MultiplyInto({c_, b_}), "also one of its inputs");
  EXPECT_DEATH(MultiplyInto({Fresh(2)}), "past its allocation");
}

TEST_F(CublasTest, TheWorkspaceIsAlignedSetLastAndOverwritten) {
  float* workspace = Upload(std::vector<float>(64));
  EXPECT_EQ(cublasSetWorkspace(handle_, workspace + 32, 128), CUBLAS_STATUS_INVALID_VALUE);
  Ok(cublasSetWorkspace(handle_, workspace, 256));
  EXPECT_DEATH(cublasSetStream(handle_, stream_), "drops the workspace");
  Ok(Multiply({}));
  EXPECT_THAT(Download(workspace, 64), Each(IsNan()));
}

}  // namespace
}  // namespace tessera::emulator
