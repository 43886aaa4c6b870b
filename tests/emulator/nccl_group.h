// The calls that a thread makes between `ncclGroupStart` and `ncclGroupEnd`.
#pragma once

#include <memory>

#include "tessera/tests/emulator/exchange.h"

namespace tessera::emulator {

void OpenGroup();

// Outside an NCCL group, the call forms its own.
void AddToGroup(const std::shared_ptr<Communicator>& communicator, Stream& stream,
                const Call& call);

// Closing the outermost NCCL group submits it. False if none is open.
bool CloseGroup();

}  // namespace tessera::emulator
