#pragma once

#include <compare>
#include <map>
#include <memory>

#include "absl/status/status.h"
#include "tessera/tensor/cuda/gemm_call.h"

struct cublasLtContext;

namespace tessera::cuda {

// One stream's GEMMs by cuBLASLt, with the bias and the addend in the epilogue. It keeps the
// algorithm of each shape, and tries each kind of GEMM against the plain one before it trusts it.
class BlasLt {
 public:
  BlasLt();
  ~BlasLt();

  // Returns false, having written nothing, if the call is left to `RunPlainGemm`.
  bool TryRun(const KernelContext& context, const GemmCall& call);

 private:
  // What a GEMM is, apart from its sizes.
  struct Kind {
    explicit Kind(const GemmCall& call);
    auto operator<=>(const Kind&) const = default;

    DType dtype;
    DType result_dtype;
    bool transpose_a;
    bool transpose_b;
    bool bias;
    bool addend;
    bool accumulate;
    uint32_t alignment;  // In bytes, of all its addresses and strides.
  };
  class Algorithm;

  bool Multiply(const KernelContext& context, const GemmCall& call);
  absl::Status CompareWithPlain(const KernelContext& context, const Kind& kind);

  std::shared_ptr<cublasLtContext> handle_;  // Made on first use.
  bool trusted_ = true;                      // A wrong result rules out every kind.
  std::map<Kind, bool> usable_;              // False for one that could not be checked.
  std::map<std::pair<Kind, std::array<int64_t, 7>>, std::unique_ptr<Algorithm>> algorithms_;
};

}  // namespace tessera::cuda
