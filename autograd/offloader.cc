#include "tessera/autograd/offloader.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"

namespace tessera::internal {
namespace {

thread_local std::shared_ptr<Offloader>* current_owner = nullptr;
thread_local int64_t copies = 0;

Tensor BytesOf(const std::shared_ptr<Storage>& storage) {
  return {storage, 0, {storage->bytes()}, kUInt8};
}

}  // namespace

OffloadedStorage::OffloadedStorage(std::shared_ptr<Offloader> offloader,
                                   std::shared_ptr<Storage> storage)
    : offloader_(std::move(offloader)), storage_(std::move(storage)) {}

OffloadedStorage::~OffloadedStorage() {
  try {
    if (state_ != State::kRestored) offloader_->Retire(*this);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next wait reports it.
  }
}

void OffloadedStorage::Restore() {
  if (state_ == State::kRestored) return;
  if (state_ == State::kOnHost) offloader_->StartPrefetch(*this);
  offloader_->Retire(*this);
  offloader_->PrefetchBefore(order_);
}

Offloader::Scope::Scope(std::shared_ptr<Offloader>& owner)
    : outer_(std::exchange(current_owner, &owner)) {}

Offloader::Scope::~Scope() { current_owner = outer_; }

Offloader::Offloader(Device& device)
    : device_(device.shared_from_this()), stream_(device, "copy", StreamRole::kCommunication) {}

std::shared_ptr<Offloader> Offloader::Of(Device& device) {
  thread_local std::map<const Device*, std::weak_ptr<Offloader>> all;
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Offloader> offloader = all[&device].lock();
  if (offloader == nullptr) all[&device] = offloader = std::make_shared<Offloader>(device);
  return offloader;
}

std::shared_ptr<OffloadedStorage> Offloader::Track(const Tensor& saved) {
  if (current_owner == nullptr || !saved) return nullptr;
  const std::shared_ptr<Storage>& storage = saved.storage();
  if (storage->bytes() == 0 || storage->tag().category != MemoryCategory::kActivation) {
    return nullptr;
  }
  std::shared_ptr<Offloader>& owner = *current_owner;
  if (owner == nullptr || owner->device_.get() != &saved.device()) owner = Of(saved.device());

  std::shared_ptr<OffloadedStorage> item;
  if (const auto known = owner->by_storage_.find(storage.get());
      known != owner->by_storage_.end()) {
    item = known->second->shared_from_this();
    owner->by_order_.erase(item->order_);
  } else {
    item = std::make_shared<OffloadedStorage>(owner, storage);
    owner->by_storage_[storage.get()] = item.get();
    owner->waiting_.push_back(item.get());
  }
  item->order_ = ++owner->saves_;
  owner->by_order_[item->order_] = item.get();
  owner->OffloadUnshared();
  return item;
}

int64_t Offloader::Copies() { return copies; }

void Offloader::OffloadUnshared() {
  for (size_t i = 0; i < waiting_.size();) {
    OffloadedStorage& item = *waiting_[i];
    // The item has a reference of its own.
    const bool is_shared = item.storage_.use_count() > item.weak_from_this().use_count() + 1;
    if (is_shared || !item.storage_->allocated()) {
      ++i;
    } else {
      StartOffload(item);
    }
  }
  while (offloading_bytes_ > window()) FinishOffload(*offloading_.front());
}

void Offloader::StartOffload(OffloadedStorage& item) {
  const int64_t bytes = item.storage_->bytes();
  if (!item.pinned_) item.pinned_ = TakePinned(*item.storage_);
  stream_.Wait(device_->compute().Record(), "an offload reads activations that compute writes");
  Launch(stream_, kernels::Copy{BytesOf(item.storage_), item.pinned_.Narrow(0, bytes)});
  ++copies;
  item.copied_ = stream_.Record();
  item.state_ = State::kOffloading;
  std::erase(waiting_, &item);
  offloading_.push_back(&item);
  offloading_bytes_ += bytes;
  largest_ = std::max(largest_, bytes);
}

void Offloader::FinishOffload(OffloadedStorage& item) {
  device_->compute().Wait(item.copied_, "compute reuses the memory that an offload reads");
  item.copied_ = {};
  item.storage_->Release();
  item.state_ = State::kOnHost;
  std::erase(offloading_, &item);
  offloading_bytes_ -= item.storage_->bytes();
}

// Backward uses tensors in about the reverse order of their last saves.
void Offloader::PrefetchBefore(int64_t order) {
  int64_t ahead = 0;
  for (auto next = by_order_.lower_bound(order); next != by_order_.begin();) {
    OffloadedStorage& item = *(--next)->second;
    if (item.state_ == State::kWaiting) continue;
    ahead += item.storage_->bytes();
    if (ahead > window()) return;
    if (item.state_ == State::kOnHost) StartPrefetch(item);
  }
}

void Offloader::StartPrefetch(OffloadedStorage& item) {
  Storage& storage = *item.storage_;
  const int64_t version = storage.version();
  storage.Allocate();
  stream_.Wait(device_->compute().Record(),
               "a prefetch of activations follows its buffer's last user");
  Launch(stream_, kernels::Copy{item.pinned_.Narrow(0, storage.bytes()), BytesOf(item.storage_)});
  ++copies;
  SetVersion(storage, version);
  item.copied_ = stream_.Record();
  item.state_ = State::kPrefetching;
}

void Offloader::Retire(OffloadedStorage& item) {
  // The wait comes last, so that nothing points to the item if it throws.
  const State state = std::exchange(item.state_, State::kRestored);
  const std::shared_ptr<Storage> storage = std::exchange(item.storage_, nullptr);
  by_storage_.erase(storage.get());
  by_order_.erase(item.order_);
  std::erase(waiting_, &item);
  if (std::erase(offloading_, &item) > 0) offloading_bytes_ -= storage->bytes();
  if (by_order_.empty()) largest_ = 0;
  if (const Tensor pinned = std::exchange(item.pinned_, {}))
    pinned_.emplace(pinned.bytes(), pinned);
  device_->compute().Wait(std::exchange(item.copied_, {}),
                          state == State::kOffloading
                              ? "backward overwrites or frees what an offload still reads"
                              : "backward uses or frees what a prefetch writes");
}

Tensor Offloader::TakePinned(const Storage& storage) {
  if (const auto fit = pinned_.lower_bound(storage.bytes()); fit != pinned_.end()) {
    return std::move(pinned_.extract(fit).mapped());
  }
  Stream& host = device_->host().compute();
  // Replace a buffer that is too small, or shapes that vary would add buffers without end.
  if (!pinned_.empty()) {
    host.Wait(stream_.Record(), "the copy stream uses a pinned buffer that is freed");
    pinned_.erase(std::prev(pinned_.end()));
  }
  stream_.Wait(host.Record(), "an offload follows its pinned buffer's last user");
  return Tensor::Empty(device_->host(), {storage.bytes()}, kUInt8, storage.tag());
}

}  // namespace tessera::internal
