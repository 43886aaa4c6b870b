#include "tessera/runtime/data/batch_loader.h"

#include "tessera/tensor/kernels/copy.h"
#include "tessera/tensor/launch.h"
#include "tessera/tensor/status.h"

namespace tessera {

BatchLoader::BatchLoader(const DataSource& source, Device& device, int64_t capacity)
    : source_(source), device_(device), fields_(source.fields()) {
  for (Buffer& buffer : buffers_) {
    for (const Field& field : fields_) {
      buffer.fields.push_back(
          Tensor::Empty(device.host(), field.shape.Prepend(capacity), field.dtype,
                        {.category = MemoryCategory::kWorkspace, .owner = MakeName("the loader")}));
    }
  }
  device.host().compute().Synchronize(
      "the training thread writes to blocks of the host's allocator");
}

BatchLoader::~BatchLoader() {
  device_.compute().Drain("the last upload reads memory that is freed");
}

absl::Status BatchLoader::Stage(std::span<const int64_t> samples) {
  current_ = (current_ + 1) % buffers_.size();
  taken_ = 0;
  if (device_.traits().dry) return absl::OkStatus();
  const Buffer& buffer = buffers_[current_];
  // In a training loop this has happened already, before the report that the trainer last read.
  buffer.uploaded.Synchronize("the loader refills a buffer that an upload reads");
  std::vector<void*> places;
  places.reserve(fields_.size());
  for (const Tensor& field : buffer.fields) {
    places.push_back(AccessOnHost<Out>("ReadSamples", field.Narrow(0, std::ssize(samples))).data());
  }
  for (const int64_t sample : samples) {
    TESSERA_RETURN_IF_ERROR(source_.Read(sample, places));
    for (size_t i = 0; i < places.size(); ++i) {
      places[i] = static_cast<std::byte*>(places[i]) + fields_[i].bytes();
    }
  }
  return absl::OkStatus();
}

Batch BatchLoader::Take(int64_t count) {
  Buffer& buffer = buffers_[current_];
  Batch batch;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Tensor staged = buffer.fields[i].Narrow(taken_, count);
    const Tensor uploaded =
        Tensor::Empty(device_, staged.shape(), staged.dtype(), {.owner = MakeName("the batch")});
    Launch(device_.compute(), kernels::Copy{staged, uploaded});
    batch.tensors[fields_[i].name] = uploaded;
  }
  taken_ += count;
  buffer.uploaded = device_.compute().Record();
  return batch;
}

}  // namespace tessera
