#pragma once

#include <filesystem>

#include "tessera/autograd/module.h"
#include "tessera/models/open_model.h"
#include "tessera/tensor/status.h"

namespace tessera {

struct AttachedWeights {
  std::vector<std::string> files;  // None if the folder has no weights at all.
  std::string dtype;               // Of the largest tensor, as PyTorch names it.
};

// Makes each parameter's init rule read from the folder's safetensors files, after checking that
// they hold exactly this model. It reads only headers.
absl::StatusOr<AttachedWeights> AttachWeights(const std::filesystem::path& folder,
                                              const Module& model);

// Where the folder has both model.safetensors and an index of other shards, the former is used.
// This adds those shards, and a warning, to `source`.
void NoteUnusedShards(const std::filesystem::path& folder, ModelSource& source);

}  // namespace tessera
