#pragma once

#include <array>
#include <span>
#include <vector>

#include "tessera/autograd/model.h"
#include "tessera/runtime/data/data_source.h"

namespace tessera {

// Brings samples to the device through two pinned buffers in turn, so that one is filled while the
// device still reads the other. The source and the device outlive it.
class BatchLoader {
 public:
  // `capacity` is the most samples in one `Stage`.
  BatchLoader(const DataSource& source, Device& device, int64_t capacity);
  ~BatchLoader();
  BatchLoader(const BatchLoader&) = delete;
  BatchLoader& operator=(const BatchLoader&) = delete;

  // Reads these samples into the next buffer.
  absl::Status Stage(std::span<const int64_t> samples);
  // Queues the upload of the next `count` of them.
  Batch Take(int64_t count);

 private:
  struct Buffer {
    std::vector<Tensor> fields;
    Event uploaded;
  };

  const DataSource& source_;
  Device& device_;
  std::vector<Field> fields_;
  std::array<Buffer, 2> buffers_;
  size_t current_ = 0;
  int64_t taken_ = 0;
};

}  // namespace tessera
