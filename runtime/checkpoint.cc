#include "tessera/runtime/checkpoint.h"

#include "tessera/runtime/checkpoint/reader.h"
#include "tessera/runtime/checkpoint/writer.h"

namespace tessera {

absl::Status SaveCheckpoint(World& world, const std::filesystem::path& path,
                            const TrainingState& state) {
  CheckpointWriter writer(world, Disk::Real(), path);
  TESSERA_RETURN_IF_ERROR(writer.Start(state, /*in_background=*/false));
  return writer.Commit();
}

absl::Status LoadCheckpoint(World& world, const std::filesystem::path& path, TrainingState& state) {
  TESSERA_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::OpenOnAllRanks(world, path));
  TESSERA_RETURN_IF_ERROR(world.Agree(reader.Verify(state.tensors)));
  TESSERA_RETURN_IF_ERROR(world.Agree(reader.Load(state.tensors)));
  state.notes = reader.manifest().notes;
  return absl::OkStatus();
}

}  // namespace tessera
