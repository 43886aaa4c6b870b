#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tessera/collectives/transport.h"

namespace tessera {

class World;

// Collectives among `members`, which are ranks of `world` and include this one. All ranks of the
// world make their transports in the same order. Sums are taken in fp32 in the order of `members`.
//
// No message is longer than `piece_bytes`. That keeps MPI's `int` counts safe, and bounds the only
// memory that a collective needs beside its operands.
std::unique_ptr<Transport> NewMpiTransport(World& world, std::vector<int> members,
                                           int64_t piece_bytes);

}  // namespace tessera
