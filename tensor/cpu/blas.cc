#include "tessera/tensor/cpu/blas.h"

#include <array>
#include <map>
#include <optional>
#include <string_view>

#include "oneapi/dnnl/dnnl.hpp"
#include "tessera/tensor/error.h"

#ifdef TESSERA_WITH_CBLAS
#include <cblas.h>
#endif

namespace tessera::cpu {
namespace {

bool HasBFloat16Instructions() {
  constexpr auto kWanted = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_bf16);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & kWanted) == kWanted;
}

dnnl::memory::data_type DnnlType(DType dtype) {
  if (dtype == kBFloat16) return dnnl::memory::data_type::bf16;
  TESSERA_CHECK(dtype == kFloat32, "oneDNN cannot multiply ", NameOf(dtype));
  return dnnl::memory::data_type::f32;
}

dnnl::memory::desc Layout(int64_t rows, int64_t columns, DType dtype, int64_t stride,
                          bool transposed) {
  return {{rows, columns},
          DnnlType(dtype),
          transposed ? dnnl::memory::dims{1, stride} : dnnl::memory::dims{stride, 1}};
}

// A compiled bf16 GEMM, with argument handles that each call points at its own data.
struct CompiledGemm {
  dnnl::matmul primitive;
  std::unordered_map<int, dnnl::memory> arguments;
};

std::optional<CompiledGemm> Compile(const dnnl::engine& engine, const dnnl::memory::desc& a,
                                    const dnnl::memory::desc& b, const dnnl::memory::desc& c,
                                    bool accumulate) {
  dnnl::primitive_attr attributes;
  if (accumulate) {
    dnnl::post_ops sum;
    sum.append_sum(1.0F);
    attributes.set_post_ops(sum);
  }
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc plan(engine, a, b, c, attributes, /*allow_empty=*/true);
#else
  const dnnl::matmul::primitive_desc plan({a, b, c}, attributes, engine, /*allow_empty=*/true);
#endif
  if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref")) return std::nullopt;
  return CompiledGemm{dnnl::matmul(plan),
                      {{DNNL_ARG_SRC, {a, engine, DNNL_MEMORY_NONE}},
                       {DNNL_ARG_WEIGHTS, {b, engine, DNNL_MEMORY_NONE}},
                       {DNNL_ARG_DST, {c, engine, DNNL_MEMORY_NONE}}}};
}

}  // namespace

void Multiply(const GemmProblem& problem, const Matrix<float>& a, const Matrix<float>& b, float* c,
              int64_t c_stride) {
  const float beta = problem.accumulate ? 1.0F : 0.0F;
#ifdef TESSERA_WITH_CBLAS
  cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, problem.m, problem.n, problem.k, 1.0F,
              a.data, a.stride, b.data, b.stride, beta, c, c_stride);
#else
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', problem.m, problem.n,
                 problem.k, 1.0F, a.data, a.stride, b.data, b.stride, beta, c, c_stride);
  TESSERA_CHECK(status == dnnl_success, "oneDNN's sgemm failed with status ",
                static_cast<int>(status));
#endif
}

bool MultiplyNatively(const GemmProblem& problem, const Matrix<BFloat16>& a,
                      const Matrix<BFloat16>& b, void* c, DType c_dtype, int64_t c_stride) {
  static const bool kSupported = HasBFloat16Instructions();
  if (!kSupported) return false;

  constexpr size_t kMostShapes = 512;
  thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local dnnl::stream stream(engine);
  thread_local std::map<std::array<int64_t, 10>, std::optional<CompiledGemm>> compiled;
  if (compiled.size() > kMostShapes) compiled.clear();

  const auto [m, n, k, accumulate] = problem;
  const auto [entry, is_new] =
      compiled.try_emplace({m, n, k, a.stride, b.stride, c_stride, a.transposed ? 1 : 0,
                            b.transposed ? 1 : 0, accumulate ? 1 : 0, SizeOf(c_dtype)});
  std::optional<CompiledGemm>& matmul = entry->second;
  if (is_new) {
    matmul = Compile(engine, Layout(m, k, kBFloat16, a.stride, a.transposed),
                     Layout(k, n, kBFloat16, b.stride, b.transposed),
                     Layout(m, n, c_dtype, c_stride, false), accumulate);
  }
  if (!matmul) return false;
  matmul->arguments[DNNL_ARG_SRC].set_data_handle(const_cast<BFloat16*>(a.data));
  matmul->arguments[DNNL_ARG_WEIGHTS].set_data_handle(const_cast<BFloat16*>(b.data));
  matmul->arguments[DNNL_ARG_DST].set_data_handle(c);
  matmul->primitive.execute(stream, matmul->arguments);
  stream.wait();
  return true;
}

}  // namespace tessera::cpu
