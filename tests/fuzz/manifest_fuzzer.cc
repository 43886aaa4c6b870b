#include "tessera/runtime/checkpoint/reader.h"
#include "tessera/tensor/io/checksum.h"
#include "tessera/tests/fuzz/input.h"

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
  if (!Manifest::Decode(reader->manifest().Encode(), "").ok()) std::abort();
  return 0;
}
