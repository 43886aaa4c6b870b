#pragma once

#include <mpi.h>

#include <cstddef>
#include <vector>

namespace tessera::emulator {

// Bytes on their way between two ranks of MPI_COMM_WORLD. Nothing here blocks but `Await`.
class Message {
 public:
  // Sends.
  Message(int destination, int tag, std::vector<std::byte> bytes);
  // Receives, whatever the size.
  Message(int source, int tag) : source_(source), tag_(tag) {}
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  ~Message();

  bool Done();
  const std::vector<std::byte>& Await();

  const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  int source_ = MPI_PROC_NULL;
  int tag_ = 0;
  bool started_ = false;
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::vector<std::byte> bytes_;
};

}  // namespace tessera::emulator
