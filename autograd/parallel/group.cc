#include "tessera/autograd/parallel/group.h"

#include "absl/strings/str_cat.h"
#include "tessera/tensor/name_scope.h"
#include "tessera/tensor/side_streams.h"

namespace tessera::parallel {
namespace {

thread_local int64_t group_operations = 0;

}  // namespace

void Pending::Wait() {
  if (in_flight_) {
    in_flight_.Retire(*compute_, "compute uses or frees the activations that a collective uses");
  }
}

Pending Group::Start(Collective collective, const char* what, std::span<const Message> messages) {
  InFlight in_flight;
  for (const auto& [send, receive] : messages) {
    if (send) in_flight.storages.push_back(send.storage());
    if (receive) in_flight.storages.push_back(receive.storage());
  }
  Stream& compute = stream().device().compute();
  stream().Wait(compute.Record(), "a collective of activations follows its buffers' last users");
  const Name& scope = NameScope::Current();
  const int64_t before = internal::SideStreamOperations();
  Queue(collective, scope ? absl::StrCat(what, " in ", *scope) : what, messages);
  group_operations += internal::SideStreamOperations() - before;
  in_flight.event = stream().Record();
  return {compute, std::move(in_flight)};
}

int64_t Group::Operations() { return group_operations; }

}  // namespace tessera::parallel
