#pragma once

#include <filesystem>
#include <set>

#include "tessera/collectives/world.h"
#include "tessera/runtime/checkpoint/manifest.h"
#include "tessera/runtime/checkpoint/reshard.h"
#include "tessera/runtime/state.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

// Reads a checkpoint block by block, in one process. No byte is handed on before its block has
// matched its checksum. Damage, and nothing else, gives DataLoss.
class CheckpointReader {
 public:
  static absl::StatusOr<CheckpointReader> Open(const std::filesystem::path& folder);
  // Rank 0 decides what `folder` holds, and whether its manifest is damaged. The others wait until
  // their hosts show them the same.
  static absl::StatusOr<CheckpointReader> OpenOnAllRanks(World& world,
                                                         const std::filesystem::path& folder);

  // Opens the files now, unless there are too many, so that they can be read even if a running job
  // removes the checkpoint.
  absl::Status HoldFiles();

  const Manifest& manifest() const { return manifest_; }
  int64_t bytes_read() const { return bytes_read_; }  // Of tensors.

  // See `ReadRegion`.
  absl::Status Read(const std::string& name, const TensorRegion& region,
                    const ByteConsumer& consume);
  // The files that are not tensors, by name.
  absl::StatusOr<std::map<std::string, std::string>> ReadAttachments() const;

  // Both read this rank's rows of `tensors`, and only the second stores them.
  absl::Status Verify(const std::vector<StateTensor>& tensors);
  absl::Status Load(const std::vector<StateTensor>& tensors);
  absl::Status VerifyAll();

 private:
  absl::StatusOr<std::shared_ptr<File>> OpenFile(const std::string& name) const;
  // The file has its size and its head matches, which is returned too.
  absl::StatusOr<std::shared_ptr<File>> OpenChecked(const std::string& name,
                                                    std::string& head) const;
  absl::StatusOr<std::shared_ptr<File>> FileOf(const Manifest::Piece& piece);
  absl::StatusOr<BlockReader> OpenPiece(const std::string& name, const Manifest::Piece& piece);
  absl::Status ReadOwnRows(const StateTensor& tensor, const ByteConsumer& consume);

  std::filesystem::path folder_;
  Manifest manifest_;
  std::map<std::string, std::shared_ptr<File>> held_;
  std::set<std::string> checked_;
  int64_t bytes_read_ = 0;
};

}  // namespace tessera
