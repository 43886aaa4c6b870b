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
  std::shared_ptr<Mesh> mesh(new Mesh(std::move(world), std::move(device), options));
  TESSERA_ASSIGN_OR_RETURN(auto all, mesh->Connect(ranks, 1));
  mesh->groups_[{ranks, 1}] = std::move(all);
  return mesh;
}

Mesh::Mesh(std::shared_ptr<World> world, std::shared_ptr<Device> device, MeshOptions options)
    : world_(std::move(world)),
      device_(std::move(device)),
      options_(options),
      stream_(*device_, "communication", StreamRole::kCommunication) {}

Communicator& Mesh::Group(int size, int stride) {
  TESSERA_CHECK(size >= 1 && world_->size() % (size * stride) == 0, "cannot divide ",
                world_->size(), " ranks into groups of ", size);
  std::unique_ptr<Communicator>& group = groups_[{size, size == 1 ? 1 : stride}];
  if (group == nullptr) {
    auto connected = Connect(size, stride);
    TESSERA_CHECK(connected.ok(), connected.status().message());
    group = *std::move(connected);
  }
  return *group;
}

absl::StatusOr<std::unique_ptr<Communicator>> Mesh::Connect(int size, int stride) {
  const int rank = world_->rank() / stride % size;
  if (size == 1 || device_->traits().dry)
    return internal::NewCommunicator(stream_, rank, size, nullptr, nullptr);
  std::vector<int> members(size);
  for (int i = 0; i < size; ++i) members[i] = world_->rank() + (i - rank) * stride;

  std::unique_ptr<Transport> transport;
  if (device_->kind() == DeviceKind::kCpu) {
    transport = NewMpiTransport(*world_, std::move(members), options_.piece_bytes);
  } else {
    // Connecting may wait for the whole GPU, so no collective may be in flight that needs this
    // rank.
    stream_.Synchronize("NCCL connects while the GPU is idle");
    TESSERA_ASSIGN_OR_RETURN(const std::string own_id,
                             world_->Agree(rank == 0 ? NewNcclId() : std::string()));
    const std::string id = world_->AllGather("NCCL's addresses", own_id)[members.front()];
    internal::LogOf(*world_).Enter("connecting NCCL");
    auto connected = ConnectNccl(id, rank, size);
    internal::LogOf(*world_).Leave();
    TESSERA_ASSIGN_OR_RETURN(transport, world_->Agree(std::move(connected)));
  }
  return internal::NewCommunicator(stream_, rank, size, std::move(transport),
                                   &internal::LogOf(*world_));
}

}  // namespace tessera
