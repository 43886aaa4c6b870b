// These load NVIDIA's real libraries, which need no GPU for the calls made here.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <fstream>
#include <sstream>

#include "gmock/gmock.h"
#include "tessera/tensor/cuda/shared_library.h"
#include "tessera/tests/support/values.h"

#ifdef TESSERA_WITH_NCCL
#include <nccl.h>
#endif

namespace tessera::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

bool IsMapped(const std::string& library) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(library) != std::string::npos;
}

// Before any test can have used them.
const bool kLoadedAtStart = IsMapped("libcublas") || IsMapped("libnccl") || IsMapped("libcudnn");

TEST(LoaderTest, NothingIsLoadedAtStart) { EXPECT_FALSE(kLoadedAtStart); }

TEST(LoaderTest, ACallReachesCublas) {
  EXPECT_EQ(cublasSetMathMode(nullptr, CUBLAS_DEFAULT_MATH), CUBLAS_STATUS_NOT_INITIALIZED);
  EXPECT_EQ(cublasGemmBatchedEx(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 0, 0, 0, nullptr, nullptr,
                                CUDA_R_16BF, 1, nullptr, CUDA_R_16BF, 1, nullptr, nullptr,
                                CUDA_R_32F, 1, 0, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            CUBLAS_STATUS_NOT_INITIALIZED);
  EXPECT_THAT(cublasGetStatusString(CUBLAS_STATUS_NOT_INITIALIZED), HasSubstr("not initialized"));
  EXPECT_TRUE(IsMapped("libcublas"));
}

// The real library checks the size of each attribute's value.
TEST(LoaderTest, ACallReachesCublasLt) {
  cublasLtMatmulDesc_t operation = nullptr;
  ASSERT_EQ(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
            CUBLAS_STATUS_SUCCESS);
  const uintptr_t bias = 16;
  const auto set_bias = [&](size_t bytes) {
    return cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias,
                                          bytes);
  };
  EXPECT_EQ(set_bias(sizeof bias), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(set_bias(4), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasLtMatmulDescDestroy(operation), CUBLAS_STATUS_SUCCESS);
}

#ifdef TESSERA_WITH_NCCL
TEST(LoaderTest, ACallReachesNccl) {
  EXPECT_THAT(ncclGetErrorString(ncclInvalidUsage), HasSubstr("invalid usage"));
  EXPECT_TRUE(IsMapped("libnccl"));
}
#endif

TEST(LoaderTest, AMissingLibraryOrFunctionIsNamed) {
  EXPECT_THAT(ErrorOf([] { const cuda::SharedLibrary library("libabsent.so.1", "/nowhere"); }),
              AllOf(HasSubstr("cannot load libabsent.so.1"), HasSubstr("LD_LIBRARY_PATH"),
                    HasSubstr("/nowhere/libabsent.so.1")));
  EXPECT_EQ(ErrorOf([] { cuda::SharedLibrary("libm.so.6", "").Find("absent"); }),
            "libm.so.6 is too old: it has no absent");
}

}  // namespace
}  // namespace tessera::testing
