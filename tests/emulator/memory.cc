#include "tessera/tests/emulator/memory.h"

#include <csignal>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/mapping.h"
#include "tessera/tests/emulator/settings.h"

namespace tessera::emulator {
namespace {

struct Allocation {
  int gpu = kPinned;
  std::unique_ptr<Mapping> mapping;
  bool opened_by_kernel = false;
};

struct AddressSpace {
  std::mutex mutex;
  std::map<const std::byte*, Allocation> allocations;  // By the end of their mappings.
  std::map<int, size_t> bytes_by_gpu;
  SpareMappings spares;
  struct sigaction previous_handler = {};

  Allocation* Find(const void* address) {
    const auto* at = static_cast<const std::byte*>(address);
    const auto next = allocations.upper_bound(at);
    return next != allocations.end() && at >= next->second.mapping->begin() ? &next->second
                                                                            : nullptr;
  }
};

thread_local std::optional<int> kernel_gpu;  // Set while the thread runs a kernel.
thread_local bool kernel_opened_memory = false;

AddressSpace& Addresses();

// Locking is safe here: the signal comes from the thread's own access, never made under the lock.
void OnSegmentationFault(int signal, siginfo_t* info, void* /*context*/) {
  AddressSpace& space = Addresses();
  const std::lock_guard lock(space.mutex);
  const auto* at = static_cast<const std::byte*>(info->si_addr);
  if (Allocation* allocation = space.Find(at)) {
    const Mapping& mapping = *allocation->mapping;
    if (!mapping.InView(at)) {
      Fault(kernel_gpu ? "a kernel" : "host code", " went outside an allocation of ",
            mapping.bytes(), " bytes");
    }
    if (!kernel_gpu) {
      Fault("host code touched device memory, at byte ", at - mapping.address(), " of ",
            mapping.bytes(), " on GPU ", allocation->gpu);
    }
    if (allocation->gpu != *kernel_gpu) {
      Fault("a kernel on GPU ", *kernel_gpu, " touched the memory of GPU ", allocation->gpu);
    }
    mapping.SetViewOpen(true);
    allocation->opened_by_kernel = kernel_opened_memory = true;
    return;
  }
  if (kernel_gpu) Report("a kernel touched address 0x", absl::Hex(at), ", which is not allocated");
  // The access is tried again, and then goes to whoever had the signal before.
  sigaction(signal, &space.previous_handler, nullptr);
}

// Never destroyed, because the device's thread outlives `main`.
AddressSpace& Addresses() {
  static AddressSpace* const kSpace = [] {
    auto* space = new AddressSpace;
    struct sigaction handler = {};
    handler.sa_sigaction = OnSegmentationFault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &space->previous_handler);
    return space;
  }();
  return *kSpace;
}

}  // namespace

void* Allocate(int gpu, size_t bytes) {
  AddressSpace& space = Addresses();
  {
    const std::lock_guard lock(space.mutex);
    size_t& used = space.bytes_by_gpu[gpu];
    if (gpu != kPinned && bytes > GetSettings().memory_bytes - used) return nullptr;
    used += bytes;
  }
  std::unique_ptr<Mapping> mapping = space.spares.TakeOrMake(bytes);
  std::memset(mapping->backing(), kPoison, bytes);
  void* address = gpu == kPinned ? mapping->backing() : mapping->address();
  const std::byte* end = mapping->end();
  const std::lock_guard lock(space.mutex);
  space.allocations[end] = {.gpu = gpu, .mapping = std::move(mapping)};
  return address;
}

void Free(void* address) {
  AddressSpace& space = Addresses();
  const std::lock_guard lock(space.mutex);
  Allocation& allocation = *space.Find(address);
  const std::byte* end = allocation.mapping->end();
  space.bytes_by_gpu[allocation.gpu] -= allocation.mapping->bytes();
  space.spares.Keep(std::move(allocation.mapping));
  space.allocations.erase(end);
}

size_t AllocatedBytes(int gpu) {
  const std::lock_guard lock(Addresses().mutex);
  return Addresses().bytes_by_gpu[gpu];
}

std::optional<Place> Locate(const void* address) {
  const std::lock_guard lock(Addresses().mutex);
  const Allocation* allocation = Addresses().Find(address);
  if (allocation == nullptr) return std::nullopt;
  const Mapping& mapping = *allocation->mapping;
  const size_t offset = static_cast<const std::byte*>(address) -
                        (allocation->gpu == kPinned ? mapping.backing() : mapping.address());
  if (offset > mapping.bytes()) return std::nullopt;
  return Place{.gpu = allocation->gpu,
               .backing = mapping.backing() + offset,
               .offset = offset,
               .remaining = mapping.bytes() - offset};
}

std::byte* Resolve(const void* address, size_t bytes, int gpu, const char* name) {
  if (bytes == 0) return nullptr;
  const std::optional<Place> place = Locate(address);
  if (!place) Fault(name, " is not in device memory");
  if (place->gpu != gpu && place->gpu != kPinned) {
    Fault(name, " is on GPU ", place->gpu, ", but the work is for GPU ", gpu);
  }
  if (bytes > place->remaining) {
    Fault(name, " ends ", bytes - place->remaining, " bytes past its allocation");
  }
  return place->backing;
}

void* BackingOrSame(const void* address, int gpu) {
  const std::optional<Place> place = Locate(address);
  return place && place->gpu == gpu ? place->backing : const_cast<void*>(address);
}

KernelAccess::KernelAccess(int gpu) { kernel_gpu = gpu; }

KernelAccess::~KernelAccess() {
  kernel_gpu.reset();
  if (!std::exchange(kernel_opened_memory, false)) return;
  const std::lock_guard lock(Addresses().mutex);
  for (auto& [end, allocation] : Addresses().allocations) {
    if (std::exchange(allocation.opened_by_kernel, false)) allocation.mapping->SetViewOpen(false);
  }
}

}  // namespace tessera::emulator
