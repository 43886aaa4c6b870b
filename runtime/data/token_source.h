#pragma once

#include <span>

#include "tessera/runtime/data/data_source.h"
#include "tessera/runtime/data/token_file.h"

namespace tessera {

// The files of a source that `OpenTokens` made, which owns them. Any other source has none.
std::span<const TokenFile> TokenFilesOf(const DataSource& source);

}  // namespace tessera
