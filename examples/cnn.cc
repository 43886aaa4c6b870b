// A small convolutional network that tells the direction of the stripes in a noisy image:
//
//   mpirun -n 3 cnn train --steps 200
#include <array>

#include "tessera/tessera.h"

using namespace tessera;
using convolution::Conv2d;

constexpr int64_t kSide = 12;
constexpr int64_t kChannels = 16;
constexpr int64_t kDirections = 4;

// Image i has horizontal, vertical or diagonal stripes in one of its three colours.
class Stripes : public DataSource {
 public:
  int64_t size() const override { return 1020; }
  std::vector<Field> fields() const override {
    return {{"image", {3, kSide, kSide}, kFloat32}, {"direction", {}, kInt32}};
  }
  absl::Status Read(int64_t i, std::span<void* const> outputs) const override {
    for (int64_t pixel = 0; pixel < 3 * kSide * kSide; ++pixel) {
      const int64_t row = pixel / kSide % kSide;
      const int64_t column = pixel % kSide;
      const std::array<int64_t, kDirections> across = {row, column, row + column, row + 3 * column};
      const bool lit =
          pixel / (kSide * kSide) == i % 3 && (across[i % kDirections] + i / 5) % 4 < 2;
      const int64_t noise = (i + 17) * (pixel + 1) * (pixel + 3) % 257 - 128;
      static_cast<float*>(outputs[0])[pixel] = (lit ? 1.0F : 0.0F) + noise / 256.0F;
    }
    *static_cast<int32_t*>(outputs[1]) = i % kDirections;
    return absl::OkStatus();
  }
};

// A depthwise convolution mixes positions, and a pointwise one mixes channels.
class Block : public Layer<Variable(Variable)> {
 public:
  using Layer::Layer;

 private:
  Variable Forward(const Variable& x) override { return x + pointwise_(ops::Gelu(depthwise_(x))); }

  Conv2d depthwise_{
      Child("depthwise"),
      {.inputs = kChannels, .outputs = kChannels, .kernel = 3, .padding = 1, .groups = kChannels}};
  Conv2d pointwise_{Child("pointwise"), {.inputs = kChannels, .outputs = kChannels, .kernel = 1}};
};

class Cnn : public Model {
 public:
  Cnn() {
    for (int i = 0; i < 2; ++i) blocks_.Add();
  }
  std::vector<Module*> blocks() override { return blocks_.children(); }

 private:
  Loss Forward(const Batch& batch) override {
    Variable x = ops::Gelu(stem_(batch["image"]));
    for (Block& block : blocks_) x = block(x);
    const Variable logits = head_(ops::Mean(ops::Reshape(x, {x.shape()[0], kChannels, -1}), -1));
    Loss loss = ops::CrossEntropy(logits, batch["direction"]);
    loss.metrics["accuracy"] =
        ops::Sum(ops::Eq(ops::Argmax(logits, -1), batch["direction"])).tensor();
    return loss;
  }

  Conv2d stem_{Child("stem"),
               {.inputs = 3, .outputs = kChannels, .kernel = 3, .stride = 2, .padding = 1}};
  ModuleList<Block> blocks_{Child("blocks")};
  Linear head_{Child("head"), {kChannels, kDirections}};
};

int main(int argc, char** argv) {
  return Main(argc, argv, {.open = [](Purpose) {
                return Task{.model = [](auto&) { return std::make_unique<Cnn>(); },
                            .data = std::make_shared<Stripes>(),
                            .lr = 1e-2};
              }});
}
