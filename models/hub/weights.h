#pragma once

#include <filesystem>

#include "tessera/autograd/module.h"
#include "tessera/tensor/status.h"

namespace tessera {

// Makes each parameter's init rule read from the folder's safetensors files, after checking that
// they hold exactly this model. It reads only headers. Returns false if the folder has no weights
// at all.
absl::StatusOr<bool> AttachWeights(const std::filesystem::path& folder, const Module& model);

}  // namespace tessera
