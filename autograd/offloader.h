// Activation offloading.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>

#include "tessera/tensor/tensor.h"

namespace tessera::internal {

class Offloader;

// A storage that backward needs, and that may wait for it in pinned host memory.
//
// Whoever saves a tensor holds one reference to this beside each reference to the storage. The
// storage is offloaded only once those are all that it has. So parameters and tensors that the
// program still holds stay on the device, and a storage that is saved twice is copied once.
class OffloadedStorage : public std::enable_shared_from_this<OffloadedStorage> {
 public:
  OffloadedStorage(std::shared_ptr<Offloader> offloader, std::shared_ptr<Storage> storage);
  ~OffloadedStorage();
  OffloadedStorage(const OffloadedStorage&) = delete;
  OffloadedStorage& operator=(const OffloadedStorage&) = delete;

  // Lets the compute stream use the storage from now on, and prefetches those saved before it.
  void Restore();

 private:
  friend class Offloader;

  enum class State : uint8_t { kWaiting, kOffloading, kOnHost, kPrefetching, kRestored };

  std::shared_ptr<Offloader> offloader_;
  std::shared_ptr<Storage> storage_;  // Null once restored.
  State state_ = State::kWaiting;
  int64_t order_ = 0;  // Of its last save.
  Tensor pinned_;
  Event copied_;
};

// A device's copy stream, its pinned buffers, and the storages that it offloads. Every copy and
// wait is decided by the order of saves and uses, never by timing, so a dry run makes the same
// ones.
//
// Copies overlap compute within a window of twice the largest storage. In forward, that many bytes
// are on their way to the host. In backward, that many are prefetched.
class Offloader {
 public:
  // While one lives, the tensors that this thread saves are offloaded. `owner` is set to the
  // offloader, so that its stream and buffers last from one step to the next.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<Offloader>& owner);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::shared_ptr<Offloader>* outer_;
  };

  // Call it for a tensor that has just been saved, and keep the result as long as that copy of the
  // tensor. Null outside a `Scope`, and for what is not an activation.
  static std::shared_ptr<OffloadedStorage> Track(const Tensor& saved);
  // How many copies this thread has queued for all offloaders.
  static int64_t Copies();

  explicit Offloader(Device& device);

 private:
  friend class OffloadedStorage;
  using State = OffloadedStorage::State;

  static std::shared_ptr<Offloader> Of(Device& device);
  int64_t window() const { return 2 * largest_; }

  void OffloadUnshared();
  void StartOffload(OffloadedStorage& item);
  void FinishOffload(OffloadedStorage& item);
  void PrefetchBefore(int64_t order);
  void StartPrefetch(OffloadedStorage& item);
  // Makes compute wait for the item's copy, if one is under way, and stops tracking it.
  void Retire(OffloadedStorage& item);
  Tensor TakePinned(const Storage& storage);

  std::shared_ptr<Device> device_;
  // Idle buffers by size. Only the copy stream uses them, so they are reused without a wait. With
  // the host's allocator, each reuse would block the training thread until the GPU has caught up.
  std::multimap<int64_t, Tensor> pinned_;
  Stream stream_;  // After the buffers, so that it drains before they are freed.

  std::map<const Storage*, OffloadedStorage*> by_storage_;
  std::map<int64_t, OffloadedStorage*> by_order_;
  std::deque<OffloadedStorage*> waiting_;
  std::deque<OffloadedStorage*> offloading_;
  int64_t offloading_bytes_ = 0;
  int64_t saves_ = 0;
  int64_t largest_ = 0;  // Of the storages offloaded since none was tracked.
};

}  // namespace tessera::internal
