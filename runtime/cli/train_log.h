// What `train` prints before and after its steps.
#pragma once

#include <string>

#include "tessera/runtime/cli/train_flags.h"
#include "tessera/runtime/train/trainer.h"

namespace tessera {

// The lines on the model, the data and the device. The flags are resolved.
std::string DescribeJob(const TrainFlags& flags, const Task& task, const Trainer& trainer,
                        const Placement& placement);

// Prints which kernels rank 0 uses, and warns of ranks that differ. All ranks call it once the
// first step is queued, when the libraries have been asked and checked.
void ReportKernels(Mesh& mesh, bool reproducible);

// The line on what this rank has taken outside its allocator, to compare with --reserve.
std::string DescribeReserve(Device& device);

}  // namespace tessera
