#include "tessera/runtime/checkpoint/reader.h"
#include "tessera/tensor/io/checksum.h"
#include "tessera/tests/fuzz/input.h"

namespace tessera {
namespace {

// Hardly any mutation keeps a block's checksum right, so this reads zeros without checking any.
void AssembleWhole(const Manifest::Tensor& tensor) {
  if (tensor.shape.elements() > 4096) return;
  const auto open = [&](const Manifest::Piece& piece) -> BlockReader {
    return [size = tensor.BytesOf(piece)](int64_t, std::string& block) {
      block.assign(size, '\0');
      return absl::OkStatus();
    };
  };
  int64_t missing = tensor.shape.elements() * SizeOf(tensor.dtype);
  const auto count = [&](int64_t, std::string_view bytes) {
    missing -= std::ssize(bytes);
    return absl::OkStatus();
  };
  const TensorRegion whole{.rows = {{0, tensor.shape.rank() == 0 ? 1 : tensor.shape[0]}}};
  if (!ReadRegion(tensor, whole, open, count).ok() || missing != 0) std::abort();
}

}  // namespace
}  // namespace tessera

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tessera;
  static const auto kRows = testing::AsFile("rows", std::string(64, '\0'));
  // No mutation would get past the manifest's own checksum, so it is made right.
  const std::string text(testing::AsText(data, size));
  Manifest::Decode(text, "the input").IgnoreError();
  const std::string body = text.substr(0, text.rfind(",\n\"checksum\""));
  testing::AsFile(Manifest::kFileName, body + ",\n\"checksum\": \"" + Checksum(body) + "\"}\n");
  auto reader = CheckpointReader::Open(kRows.parent_path());
  if (!reader.ok()) return 0;
  reader->VerifyAll().IgnoreError();
  for (const auto& [name, tensor] : reader->manifest().tensors) AssembleWhole(tensor);
  if (!Manifest::Decode(reader->manifest().Encode(), "").ok()) std::abort();
  return 0;
}
