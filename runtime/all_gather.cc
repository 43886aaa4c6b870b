#include "tessera/runtime/all_gather.h"

#include "tessera/autograd/node.h"
#include "tessera/autograd/ops/checks.h"

namespace tessera::ops {
namespace {

using CollectiveCall = void (Communicator::*)(const std::string&, std::span<const Segment>);

Tensor Exchanged(Mesh& mesh, CollectiveCall call, const Tensor& input, const Shape& result) {
  const Segment segment{input, Tensor::Empty(input.device(), result, input.dtype())};
  Stream& compute = mesh.device().compute();
  const Name& scope = NameScope::Current();
  mesh.stream().Wait(compute.Record(), "an op's collective reads what compute writes");
  (mesh.all().*call)(scope ? "a tensor in " + *scope : "a tensor", {&segment, 1});
  compute.Wait(mesh.stream().Record(), "compute reads what an op's collective writes");
  return segment.receive;
}

}  // namespace

Variable AllGather(const Variable& x, const std::shared_ptr<Mesh>& mesh) {
  RequireDefined("AllGather", "x", x);
  TESSERA_CHECK(mesh != nullptr, "AllGather was given a null `mesh`");
  TESSERA_CHECK(mesh->data_ranks() == mesh->world().size(),
                "AllGather cannot go with context or tensor parallelism");
  RequireFloating("AllGather", x);
  const Shape part = x.shape().rank() == 0 ? Shape{1} : x.shape();
  const Shape whole = part.With(0, part[0] * mesh->world().size());
  Tensor gathered = Exchanged(*mesh, &Communicator::AllGather, x.tensor(), whole);
  if (!Differentiates({&x})) return gathered;

  const auto node = Node::Create("AllGather", {&x}, 1, [=, dtype = x.dtype()](Gradients& g) {
    Tensor gradient = g.Take();
    if (!gradient) gradient = Tensor::Full(mesh->device(), whole, dtype, 0);
    g.Give(0, Exchanged(*mesh, &Communicator::ReduceScatter, gradient, part));
  });
  node->RunEvenWithoutGradient();
  return {std::move(gathered), {.node = node}};
}

}  // namespace tessera::ops
