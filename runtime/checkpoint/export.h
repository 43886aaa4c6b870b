#pragma once

#include "tessera/runtime/checkpoint/reader.h"

namespace tessera {

// Writes a checkpoint's weights as model.safetensors, and the files that go with them, into a
// Hugging Face folder. That must be new or empty, and appears whole or not at all. A checkpoint
// with damage anywhere is refused.
absl::Status ExportWeights(CheckpointReader& reader, const std::filesystem::path& folder,
                           DType dtype);

}  // namespace tessera
