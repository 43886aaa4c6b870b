// Assembles any region of a tensor from the pieces in which some mesh saved it.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tessera/runtime/checkpoint/manifest.h"
#include "tessera/runtime/checkpoint/region.h"

namespace tessera {

// Takes the next bytes, and where they lie within what was asked for.
using ByteConsumer = std::function<absl::Status(int64_t offset, std::string_view bytes)>;
// Replaces `block` with a piece's block of that number. It keeps the piece's file open.
using BlockReader = std::function<absl::Status(int64_t number, std::string& block)>;
using PieceOpener = std::function<absl::StatusOr<BlockReader>(const Manifest::Piece& piece)>;

// Hands over the region's elements in order, and reads only blocks that hold some of them. It keeps
// a block of each piece that shares the current row, and one of output. If the tensor was saved
// along another dimension, it also keeps the region, to transpose it.
//
// `tensor` has passed `Manifest::CheckComplete`.
absl::Status ReadRegion(const Manifest::Tensor& tensor, const TensorRegion& region,
                        const PieceOpener& open, const ByteConsumer& consume);

}  // namespace tessera
