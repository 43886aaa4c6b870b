#include "tessera/autograd/init.h"

#include <algorithm>
#include <vector>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/status.h"
#include "tessera/tensor/transfer.h"

namespace tessera {
namespace {

auto RandomRule(kernels::Distribution distribution, float scale) {
  return [=](const Tensor& slice, int64_t first, uint64_t key) {
    Launch(kernels::FillRandom{.out = slice,
                               .distribution = distribution,
                               .scale = scale,
                               .key = key,
                               .first_index = first});
    return absl::OkStatus();
  };
}

}  // namespace

Init Init::Constant(float value) {
  return Init(absl::StrCat("Constant(", value, ")"),
              [value](const Tensor& slice, int64_t /*first*/, uint64_t /*key*/) {
                Launch(kernels::Fill{.out = slice, .value = value});
                return absl::OkStatus();
              });
}

Init Init::Normal(float deviation) {
  return Init(absl::StrCat("Normal(", deviation, ")"),
              RandomRule(kernels::Distribution::kNormal, deviation));
}

Init Init::Uniform(float bound) {
  return Init(absl::StrCat("Uniform(", bound, ")"),
              RandomRule(kernels::Distribution::kUniform, bound));
}

Init Init::From(Reader reader, std::string source) {
  Init init(std::move(source), [reader](const Tensor& slice, int64_t first, uint64_t /*key*/) {
    if (slice.device().traits().dry) return absl::OkStatus();
    constexpr int64_t kBufferElements = kMiB;
    std::vector<float> buffer;
    for (int64_t done = 0; done < slice.elements(); done += kBufferElements) {
      buffer.resize(std::min(kBufferElements, slice.elements() - done));
      TESSERA_RETURN_IF_ERROR(reader(first + done, buffer));
      UploadBytes(buffer.data(), slice.Narrow(done, std::ssize(buffer)));
    }
    return absl::OkStatus();
  });
  init.reader_ = std::move(reader);
  return init;
}

absl::Status Init::Fill(const Tensor& slice, int64_t first, uint64_t seed,
                        const std::string& name) const {
  TESSERA_CHECK(slice.dtype() == kFloat32, "an init rule fills fp32, not ", slice.Describe());
  return rule_(slice.Flatten(), first, kernels::Mix(kernels::Mix(seed, "init"), name));
}

}  // namespace tessera
