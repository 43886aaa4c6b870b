// What cuDNN's plans have in common.
#pragma once

#include <vector>

#include "tessera/tests/emulator/cuda_context.h"
#include "tessera/tests/emulator/fault.h"
#include "tessera/tests/emulator/memory.h"
#include "tessera/tests/emulator/region.h"

namespace tessera::emulator {

// Checks the operands of one run against the device's memory and against each other.
class CudnnOperands {
 public:
  explicit CudnnOperands(int gpu) : gpu_(gpu) {}

  // Replaces `pointer` with its backing. `shape` is its region, except for the address.
  template <typename T>
  void Bind(T*& pointer, Region shape, bool written, const char* name) {
    if (!IsAlignedTo(pointer, 16)) Fault(name, " is not aligned to 16 bytes");
    shape.data = pointer;
    pointer = reinterpret_cast<T*>(Resolve(pointer, shape.extent(), gpu_, name));
    for (const Operand& other : operands_) {
      if ((written || other.written) && RegionsOverlap(shape, other.region)) {
        Fault(name, " overlaps ", other.name);
      }
    }
    operands_.push_back({shape, written, name});
  }

 private:
  struct Operand {
    Region region;
    bool written;
    const char* name;
  };

  int gpu_;
  std::vector<Operand> operands_;
};

// What a handle and its plans share.
struct CudnnContext {
  // Checks the current GPU and the workspace.
  LibraryWorkspace BeginRun(void* workspace, int64_t bytes) const {
    if (CurrentGpu() != gpu) Fault("a cuDNN handle of GPU ", gpu, " was used with another GPU");
    if (!IsAlignedTo(workspace, LibraryWorkspace::kAlignedTo)) {
      Fault("cuDNN's workspace is not aligned to 256 bytes");
    }
    return {workspace, static_cast<size_t>(bytes), gpu, "cuDNN's workspace"};
  }

  cudaStream_t stream;
  int gpu;
};

}  // namespace tessera::emulator
