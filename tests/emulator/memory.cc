#include "tessera/tests/emulator/memory.h"

#include <csignal>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "tessera/tests/emulator/capacity.h"
#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/mapping.h"
#include "tessera/tests/emulator/reservation.h"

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
  std::map<const std::byte*, std::shared_ptr<Reservation>> reservations;  // By their ends.
  SpareMappings spares;
  struct sigaction previous_handler = {};

  Allocation* Find(const void* address) {
    const auto* at = static_cast<const std::byte*>(address);
    const auto next = allocations.upper_bound(at);
    return next != allocations.end() && at >= next->second.mapping->begin() ? &next->second
                                                                            : nullptr;
  }

  std::shared_ptr<Reservation> FindReserved(const void* address) const {
    const auto* at = static_cast<const std::byte*>(address);
    const auto next = reservations.upper_bound(at);
    return next != reservations.end() && at >= next->second->begin() ? next->second : nullptr;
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
  if (const std::shared_ptr<Reservation> reservation = space.FindReserved(at)) {
    reservation->OpenForKernel(at, kernel_gpu);
    kernel_opened_memory = true;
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
  if (gpu != kPinned && !TakeCapacity(gpu, bytes)) return nullptr;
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
  if (allocation.gpu != kPinned) ReturnCapacity(allocation.gpu, allocation.mapping->bytes());
  space.spares.Keep(std::move(allocation.mapping));
  space.allocations.erase(end);
}

void AddReservation(std::shared_ptr<Reservation> reservation) {
  const std::byte* end = reservation->end();
  const std::lock_guard lock(Addresses().mutex);
  Addresses().reservations[end] = std::move(reservation);
}

void RemoveReservation(const Reservation& reservation) {
  const std::lock_guard lock(Addresses().mutex);
  Addresses().reservations.erase(reservation.end());
}

std::shared_ptr<Reservation> FindReservation(const void* address) {
  const std::lock_guard lock(Addresses().mutex);
  return Addresses().FindReserved(address);
}

std::optional<Place> Locate(const void* address, size_t bytes) {
  const std::lock_guard lock(Addresses().mutex);
  if (const std::shared_ptr<Reservation> reservation = Addresses().FindReserved(address)) {
    return reservation->Locate(address, bytes);
  }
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
  const std::optional<Place> place = Locate(address, bytes);
  if (!place) Fault(name, " is not in device memory");
  if (place->gpu == kUnmapped)
    Fault(name, " is not mapped, or not accessible before cuMemSetAccess");
  if (place->gpu != gpu && place->gpu != kPinned) {
    Fault(name, " is on GPU ", place->gpu, ", but the work is for GPU ", gpu);
  }
  if (bytes > place->remaining) {
    Fault(name, " ends ", bytes - place->remaining, " bytes past ",
          place->reserved ? "the accessible pieces" : "its allocation");
  }
  return place->backing;
}

void* BackingOrSame(const void* address, int gpu) {
  const std::optional<Place> place = Locate(address);
  // Where nothing is mapped the backing faults as well, and the address may be the end of a range.
  return place && (place->gpu == gpu || place->gpu == kUnmapped) ? place->backing
                                                                 : const_cast<void*>(address);
}

KernelAccess::KernelAccess(int gpu) { kernel_gpu = gpu; }

KernelAccess::~KernelAccess() {
  kernel_gpu.reset();
  if (!std::exchange(kernel_opened_memory, false)) return;
  const std::lock_guard lock(Addresses().mutex);
  for (auto& [end, allocation] : Addresses().allocations) {
    if (std::exchange(allocation.opened_by_kernel, false)) allocation.mapping->SetViewOpen(false);
  }
  for (auto& [end, reservation] : Addresses().reservations) reservation->CloseAfterKernel();
}

}  // namespace tessera::emulator
