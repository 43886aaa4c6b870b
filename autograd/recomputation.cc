#include "tessera/autograd/recomputation.h"

#include <algorithm>
#include <utility>

#include "tessera/autograd/parallel/group.h"
#include "tessera/autograd/trace.h"
#include "tessera/tensor/error.h"
#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/side_streams.h"

namespace tessera {
namespace {

// The checkpointed calls that this thread is inside, outermost first.
thread_local std::vector<std::shared_ptr<Recomputation>> under_way;
thread_local int64_t hooked_calls = 0;

constexpr const char* kRanDifferently = "a recomputed module ran other ops than the first time";

// Not a std::exception, so that a model's handlers for errors let it pass.
struct ReplayComplete {};

// Grows with everything that other ranks may depend on. The ranks of a `parallel::Group`
// save the same tensors, so they stop together.
int64_t Effects() {
  return hooked_calls + internal::SideStreamOperations() - internal::Offloader::Copies() -
         parallel::Group::Operations();
}

}  // namespace

Recomputation::Recomputation(std::function<void()> replay, bool selective)
    : replay_(std::move(replay)), random_(RandomScope::Snapshot()), selective_(selective) {}

Recomputation::Scope::Scope(std::shared_ptr<Recomputation> recomputation) {
  under_way.push_back(std::move(recomputation));
}

Recomputation::Scope::~Scope() { under_way.pop_back(); }

void Recomputation::TrackArgument(const Tensor& tensor) {
  if (auto offloaded = internal::Offloader::Track(tensor))
    arguments_.push_back(std::move(offloaded));
}

// Ranks may differ in what they save, as when they use different parameters. So a replay stops
// early only if that skips no hook and no collective.
void Recomputation::EndFirstRun() {
  may_stop_ = effects_at_last_save_ == Effects();
  while (may_stop_ && !kept_.empty() && kept_.back().places_before == places_.size()) {
    kept_.pop_back();
  }
}

bool Recomputation::IsUnderWay() { return !under_way.empty(); }

bool Recomputation::IsReplaying() { return IsUnderWay() && under_way.front()->refilled_; }

void Recomputation::Replay(const std::shared_ptr<Recomputation>& recomputation) {
  if (recomputation->refilled_) return;
  recomputation->refilled_ = 0;
  recomputation->RestoreOffloaded();
  const Scope scope(recomputation);
  const GradientMode enabled(true);
  std::optional<RandomScope> random;
  if (recomputation->random_) random.emplace(*std::move(recomputation->random_));
  try {
    std::exchange(recomputation->replay_, nullptr)();
  } catch (...) {
    // The model may have turned `ReplayComplete` into an exception of its own.
    if (!recomputation->stopped_) throw;
  }
  recomputation->buffers_.clear();
  recomputation->kept_.clear();
  if (recomputation->error_) std::rethrow_exception(recomputation->error_);
  TESSERA_CHECK(*recomputation->refilled_ == recomputation->places_.size(), kRanDifferently);
}

// The last first, which is the order in which they are prefetched.
void Recomputation::RestoreOffloaded() const {
  std::for_each(kept_.rbegin(), kept_.rend(), [](const Kept& entry) {
    std::for_each(entry.results.rbegin(), entry.results.rend(), [](auto& result) { result.Get(); });
  });
  std::for_each(arguments_.rbegin(), arguments_.rend(), [](auto& each) { each->Restore(); });
}

void Recomputation::StopIfComplete() {
  if (!IsUnderWay()) return;
  Recomputation& outermost = *under_way.front();
  if (!outermost.may_stop_ || outermost.refilled_ != outermost.places_.size()) return;
  outermost.stopped_ = true;
  // An op in a destructor must not throw while the stack unwinds.
  if (std::uncaught_exceptions() == 0) throw ReplayComplete();
}

bool Recomputation::IsStopping() { return IsUnderWay() && under_way.front()->stopped_; }

void Recomputation::FailAfterStop(std::exception_ptr error) {
  if (!under_way.front()->error_) under_way.front()->error_ = std::move(error);
}

void Recomputation::BeforeHooks() {
  if (IsStopping()) StopIfComplete();  // Other ranks may not get here.
  ++hooked_calls;
}

void Recomputation::Save(const std::shared_ptr<Saved::Slot>& slot, const Tensor& tensor) {
  // The model has caught the exception, and gone on.
  if (IsStopping()) return StopIfComplete();
  Recomputation& recomputation = *under_way.back();
  auto& places = recomputation.places_;
  if (!recomputation.refilled_) {
    slot->source = under_way.back();
    places.push_back({slot, tensor.shape()});
    recomputation.effects_at_last_save_ = Effects();
    return;
  }
  const size_t index = (*recomputation.refilled_)++;
  TESSERA_CHECK(index < places.size() && places[index].shape == tensor.shape(), kRanDifferently);
  if (const auto original = places[index].slot.lock()) *original = {internal::SavedTensor(tensor)};
}

Recomputation::Results Recomputation::Keep(const Shape& shape,
                                           absl::FunctionRef<Results()> compute) {
  if (!IsUnderWay() || !under_way.back()->selective_) return compute();
  Recomputation& recomputation = *under_way.back();
  std::vector<Kept>& kept = recomputation.kept_;
  Results results;
  if (!recomputation.refilled_) {
    results = compute();
    kept.push_back({{results.begin(), results.end()}, recomputation.places_.size()});
    return results;
  }
  if (recomputation.reused_ == kept.size()) return compute();
  const Kept entry = std::exchange(kept[recomputation.reused_++], {});
  if (entry.results.empty() ||
      std::ranges::any_of(entry.results, &internal::SavedTensor::is_overwritten)) {
    return compute();
  }
  for (const internal::SavedTensor& result : entry.results) results.push_back(result.Get());
  TESSERA_CHECK(results.front().shape() == shape, kRanDifferently);
  return results;
}

// A part of a joined GEMM is never recomputed alone: a library may sum in another order for another
// shape, and backward would not see the bits that forward did.
void Recomputation::ThinOut(const Tensor& input) {
  if (!IsUnderWay() || under_way.back()->refilled_ || !input) return;
  for (Kept& entry : under_way.back()->kept_) {
    if (entry.is_exempt || entry.results.empty() || !entry.results.front().Shares(input)) continue;
    entry.is_exempt = Trace::Current()->activation_inputs++ % 2 == 1;
    if (!entry.is_exempt) entry.results.clear();
  }
}

Tensor Recomputation::Read(const Parameter& buffer, const Tensor& current) {
  const int64_t version = current.storage()->version();
  for (const auto& recomputation : under_way) {
    const auto [entry, is_new] =
        recomputation->buffers_.try_emplace(buffer.id(), Found{current, version});
    if (!recomputation->refilled_) continue;
    TESSERA_CHECK(!is_new, kRanDifferently);
    TESSERA_CHECK(entry->second.version.value_or(version) == version, "backward must recompute a ",
                  "module that read ", buffer.name(), ", which has been overwritten since");
    return entry->second.tensor;
  }
  return current;
}

void Recomputation::BeforeAssigning(const Parameter& buffer) {
  for (const auto& recomputation : under_way) {
    if (recomputation->refilled_) return;
    Found& found = recomputation->buffers_.at(buffer.id());
    if (!found.version) continue;
    const Tensor copy = Tensor::EmptyLike(found.tensor);
    Launch(kernels::Copy{found.tensor, copy});
    found = {copy};
  }
}

}  // namespace tessera
