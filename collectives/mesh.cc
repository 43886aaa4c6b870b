#include "tessera/collectives/mesh.h"

#include <vector>

#include "tessera/collectives/collective_log.h"
#include "tessera/collectives/mpi_transport.h"
#include "tessera/collectives/nccl_transport.h"
#include "tessera/tensor/error.h"

namespace tessera {

absl::StatusOr<std::shared_ptr<Mesh>> Mesh::Create(std::shared_ptr<World> world,
                                                   std::shared_ptr<Device> device,
                                                   MeshOptions options) {
  const int ranks = world->size();
  if (options.replicas < 1 || ranks % options.replicas != 0) {
    return Refusal(options.replicas, " replicas cannot share ", ranks,
                   ranks == 1 ? " rank" : " ranks",
                   " evenly; choose --replicas to divide the number of ranks");
  }
  const int replica = ranks / options.replicas;
  if (options.context < 1 || options.tensor < 1 ||
      replica % (int64_t{options.context} * options.tensor) != 0) {
    return Refusal("--context-parallel ", options.context, " times --tensor-parallel ",
                   options.tensor, " must divide the number of ranks",
                   options.replicas > 1 ? " in each of the --replicas" : "", ", which is ",
                   replica);
  }
  std::shared_ptr<Mesh> mesh(new Mesh(std::move(world), std::move(device), options));
  TESSERA_RETURN_IF_ERROR(mesh->Connect(ranks, 1));
  TESSERA_RETURN_IF_ERROR(mesh->Connect(options.context, options.tensor));
  TESSERA_RETURN_IF_ERROR(mesh->Connect(options.tensor, 1));
  return mesh;
}

Mesh::Mesh(std::shared_ptr<World> world, std::shared_ptr<Device> device, MeshOptions options)
    : world_(std::move(world)),
      device_(std::move(device)),
      options_(options),
      stream_(*device_, "communication", StreamRole::kCommunication) {}

Communicator& internal::GroupOf(Mesh& mesh, int size, int stride) {
  return mesh.Group(size, stride);
}

Communicator& Mesh::Group(int size, int stride) {
  TESSERA_CHECK(size >= 1 && world_->size() % (size * stride) == 0, "cannot divide ",
                world_->size(), " ranks into groups of ", size);
  const absl::Status status = Connect(size, stride);
  TESSERA_CHECK(status.ok(), status.message());
  return *groups_[{size, size == 1 ? 1 : stride}];
}

absl::Status Mesh::Connect(int size, int stride) {
  std::unique_ptr<Communicator>& group = groups_[{size, size == 1 ? 1 : stride}];
  if (group != nullptr) return absl::OkStatus();
  const int rank = world_->rank() / stride % size;
  if (size == 1 || device_->traits().dry) {
    group = internal::NewCommunicator(stream_, rank, size, nullptr, nullptr);
    return absl::OkStatus();
  }
  std::vector<int> members(size);
  for (int i = 0; i < size; ++i) members[i] = world_->rank() + (i - rank) * stride;
  const int first_rank = members.front();

  std::unique_ptr<Transport> transport;
  if (device_->kind() == DeviceKind::kCpu) {
    transport = NewMpiTransport(*world_, std::move(members), options_.piece_bytes);
  } else {
    // Connecting may wait for the whole GPU, so no collective may be in flight that needs this
    // rank.
    stream_.Synchronize("NCCL connects while the GPU is idle");
    TESSERA_ASSIGN_OR_RETURN(const std::string own_id,
                             world_->Agree(rank == 0 ? NewNcclId() : std::string()));
    const std::string id = world_->AllGather("NCCL's addresses", own_id)[first_rank];
    internal::LogOf(*world_).Enter({.name = "connecting NCCL"});
    auto connected = ConnectNccl(id, rank, size);
    internal::LogOf(*world_).Leave();
    TESSERA_ASSIGN_OR_RETURN(transport, world_->Agree(std::move(connected)));
  }
  group = internal::NewCommunicator(stream_, rank, size, std::move(transport),
                                    &internal::LogOf(*world_), first_rank);
  return absl::OkStatus();
}

}  // namespace tessera
