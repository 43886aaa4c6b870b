#include "tessera/runtime/parallel.h"

#include <vector>

#include "tessera/autograd/parallel/apply.h"

namespace tessera::parallel {
namespace {

class MeshGroup : public Group {
 public:
  MeshGroup(std::shared_ptr<Mesh> mesh, Communicator& communicator)
      : mesh_(std::move(mesh)), communicator_(communicator) {}

  int rank() const override { return communicator_.rank(); }
  int size() const override { return communicator_.size(); }

  int64_t LargestOfJob(const char* what, int64_t value) override {
    mesh_->world().TakeLargest(what, {&value, 1});
    return value;
  }

 private:
  Stream& stream() const override { return communicator_.stream(); }

  void Queue(Collective collective, const std::string& label,
             std::span<const Message> messages) override {
    std::vector<Segment> segments;
    std::vector<Tensor> results;
    for (const auto& [send, receive] : messages) {
      segments.push_back({send, receive});
      results.push_back(receive);
    }
    switch (collective) {
      case Collective::kAllGather: return communicator_.AllGather(label, segments);
      case Collective::kReduceScatter: return communicator_.ReduceScatter(label, segments);
      case Collective::kAllReduce: return communicator_.AllReduce(label, results);
      case Collective::kUnevenAllToAll: return communicator_.UnevenAllToAll(label, segments);
    }
  }

  std::shared_ptr<Mesh> mesh_;  // It owns the communicator.
  Communicator& communicator_;
};

}  // namespace

absl::Status Apply(Module& model, const std::shared_ptr<Mesh>& mesh, const Plan& plan) {
  const auto groups = std::make_shared<Groups>();
  groups->context = std::make_unique<MeshGroup>(mesh, mesh->context());
  groups->tensor = std::make_unique<MeshGroup>(mesh, mesh->tensor());
  groups->expert = std::make_unique<MeshGroup>(mesh, mesh->expert());
  return ApplyPlan(model, plan, groups);
}

}  // namespace tessera::parallel
