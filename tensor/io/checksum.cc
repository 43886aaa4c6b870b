#include "tessera/tensor/io/checksum.h"

#include <xxhash.h>

#include "absl/strings/str_format.h"

namespace tessera {

std::string Checksum(std::string_view bytes) {
  return absl::StrFormat("%016x", XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace tessera
