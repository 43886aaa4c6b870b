// Adapters of your own on a frozen Llama, which gets no memory for gradients or optimizer state.
// These are LoRA's, as a start for variants; plain LoRA is built in, as --lora-rank.
//
//   mpirun -n 3 lora train --model DIR --data tokens.bin --rank 8
#include "tessera/models/open_model.h"
#include "tessera/tessera.h"

using namespace tessera;

class Lora : public Layer<Variable(Variable)> {
 public:
  Lora(Linear& base, int64_t rank)
      : Layer(base.Child("lora")),
        down_(Child("down"), {.inputs = base.inputs(), .outputs = rank, .bias = false}),
        up_(Child("up"), {rank, base.outputs(), /*bias=*/false, Init::Constant(0)}) {}

 private:
  Variable Forward(const Variable& x) override { return 2 * up_(down_(x)); }

  Linear down_;
  Linear up_;
};

void AddAdapters(Module& module, int64_t rank) {
  if (auto* linear = dynamic_cast<Linear*>(&module)) {
    return linear->set_adapter(std::make_unique<Lora>(*linear, rank));
  }
  for (Module* child : module.children()) AddAdapters(*child, rank);
}

int main(int argc, char** argv) {
  std::string folder;
  std::vector<std::string> files;
  int64_t length = 32;
  int64_t rank = 4;

  const auto open = [&](Purpose) -> absl::StatusOr<Task> {
    TESSERA_ASSIGN_OR_RETURN(const ModelSource base, OpenModel(folder));
    TESSERA_ASSIGN_OR_RETURN(const auto data, OpenTokens(files, {length, base.vocabulary}));
    const auto adapted = [&rank, base](auto& /*mesh*/) {
      std::unique_ptr<LanguageModel> model = base.build();
      for (const Parameter& parameter : model->Parameters()) parameter.set_frozen(true);
      AddAdapters(*model, rank);
      return model;
    };
    return Task{.model = adapted, .data = data, .lr = 3e-3};
  };
  return Main(argc, argv,
              {{TextFlag("model", "DIR", "A Hugging Face folder", folder),
                FilesFlag("data", "Text or token files", files),
                CountFlag("seq-len", "Tokens in a sample", length, 1, 1 << 20),
                CountFlag("rank", "Of the adapters", rank, 1, 1024)},
               open});
}
