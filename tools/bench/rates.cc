// Measures what bounds a training step, on all ranks at once, and prints rank 0's figures as JSON.
//
//   tessera-rates cpu|cuda fp32|bf16
#include <cstdio>

#include "tessera/tensor/dry_backend.h"
#include "tessera/tensor/kernels/elementwise.h"
#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/kernels/optimizer.h"
#include "tessera/tessera.h"

namespace tessera {
namespace {

// The shortest of several runs, after one to warm up.
double BestSeconds(World& world, Device& device, const std::function<void()>& body) {
  double best = HUGE_VAL;
  for (int run = 0; run < 8; ++run) {
    device.compute().Synchronize("the clock starts");
    world.AllGather("the start of a measurement", "");
    const double start = Now();
    body();
    device.compute().Synchronize("the clock stops");
    if (run > 0) best = std::min(best, Now() - start);
  }
  return best;
}

Tensor Noise(Device& device, const Shape& shape, DType dtype = kFloat32) {
  const RandomScope random({});
  return ops::Cast(ops::Rand(device, shape), dtype).tensor();
}

double GemmFlops(World& world, Device& device, DType dtype) {
  const int64_t n = device.kind() == DeviceKind::kCpu ? 1536 : 8192;
  const Tensor a = Noise(device, {n, n}, dtype);
  const Tensor c = Tensor::EmptyLike(a);
  const kernels::Gemm gemm{.a = a, .b = a, .c = c, .m = n, .n = n, .k = n, .transpose_b = true};
  return gemm.Flops() / BestSeconds(world, device, [&] { Launch(gemm); });
}

// Both count the bytes that are read and those that are written.
void PrintMemoryRates(World& world, Device& device) {
  constexpr int64_t kElements = 64 * kMiB;
  const auto [master, gradient, first, second] =
      std::tuple(Noise(device, {kElements}), Noise(device, {kElements}), Noise(device, {kElements}),
                 Noise(device, {kElements}));
  const kernels::ScaleAdd stream{.x = gradient, .addend = first, .out = first};
  const double stream_seconds = BestSeconds(world, device, [&] { Launch(stream); });

  const StepDecision decided{.gradient_scale = 1, .applies = 1};
  const Tensor decision = Tensor::Empty(device, {StepDecision::kWords}, kInt64);
  UploadBytes(&decided, decision);
  const Tensor numbers = Tensor::Full(device, {1}, kInt64, 1);
  const kernels::AdamWUpdate update{
      decision, numbers, {{master, gradient, first, second, {}, 0, 1e-3F}}};
  const double adam_seconds = BestSeconds(world, device, [&] { Launch(update); });
  if (world.rank() != 0) return;
  std::printf(R"("memory_bytes_per_s": %g, "adam_bytes_per_s": %g, "adam_elements_per_s": %g, )",
              12 * kElements / stream_seconds, 28 * kElements / adam_seconds,
              kElements / adam_seconds);
}

// The host's time for each operation of a sharded model's step, with nothing to wait for.
double DrySecondsPerOperation(World& world) {
  class Block : public Layer<Variable(Variable)> {
   public:
    using Layer::Layer;

   private:
    Variable Forward(const Variable& x) override { return x + down_(ops::Gelu(up_(norm_(x)))); }
    RmsNorm norm_{Child("norm"), 1024};
    Linear up_{Child("up"), {1024, 4096}};
    Linear down_{Child("down"), {4096, 1024}};
  };
  const auto device = internal::CreateDevice(NewDryBackend(DeviceKind::kCuda, 1));
  ModuleList<Block> blocks;
  Sharding sharding(Mesh::Create(World::Imagined(0, 8), device).value());
  for (int i = 0; i < 32; ++i) sharding.FullyShard(blocks.Add());
  AdamW optimizer(blocks.Parameters(), {});
  const double seconds = BestSeconds(world, *device, [&] {
    device->work() = {};
    Variable x = Tensor::Empty(*device, {512, 1024}, kFloat32);
    for (Block& block : blocks) x = block(x);
    Loss{ops::Sum(x)}.Backward();
    optimizer.Step();
  });
  return seconds / static_cast<double>(device->work().operations);
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  using namespace tessera;
  const std::vector<std::string> words(argv, argv + argc);
  const auto has = [&](const char* word) { return std::ranges::count(words, word) > 0; };
  const auto mesh = JoinMesh({.kind = has("cuda") ? DeviceKind::kCuda : DeviceKind::kCpu});
  if (!mesh.ok()) {
    PrintError(std::string(mesh.status().message()));
    return kExitRefused;
  }
  World& world = (*mesh)->world();
  world.Guard([&] {
    const double flops = GemmFlops(world, (*mesh)->device(), has("bf16") ? kBFloat16 : kFloat32);
    if (world.rank() == 0) std::printf(R"({"gemm_flops": %g, )", flops);
    PrintMemoryRates(world, (*mesh)->device());
    const double seconds = DrySecondsPerOperation(world);
    if (world.rank() == 0) std::printf("\"dry_seconds_per_operation\": %g}\n", seconds);
  });
}
