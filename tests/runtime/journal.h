#pragma once

#include <set>
#include <string>
#include <vector>

#include "tessera/tensor/stream_checker.h"

namespace tessera::testing {

// A race checker that also records what it sees, and can be told to ignore one wait.
class Journal : public StreamChecker {
 public:
  std::vector<std::string> operations;
  std::set<std::string> waits;  // By their reasons.

  // The wait still happens, so the program stays correct and its ranks stay in step. The races that
  // its absence would bring are counted rather than thrown.
  std::string unseen_wait;
  int races = 0;

  void OnOperation(const Stream* stream, const char* name,
                   std::span<const Access> accesses) override {
    operations.emplace_back(name);
    try {
      StreamChecker::OnOperation(stream, name, accesses);
    } catch (const RaceError&) {
      if (unseen_wait.empty()) throw;
      ++races;
    }
  }

  void OnWait(const Stream* stream, const Event& event, const char* reason) override {
    waits.insert(reason);
    if (reason != unseen_wait) StreamChecker::OnWait(stream, event, reason);
  }
};

}  // namespace tessera::testing
