#include "tessera/runtime/checkpoint/reader.h"

#include <sys/resource.h>

#include "tessera/runtime/checkpoint/bytes.h"
#include "tessera/runtime/checkpoint/shared_folder.h"
#include "tessera/tensor/io/checksum.h"
#include "tessera/tensor/transfer.h"

namespace tessera {
namespace {

template <typename... Parts>
absl::Status Damage(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

// A file that is missing or unfit is damage. One that the system will not read may be sound.
template <typename T>
absl::StatusOr<T> OrDamage(absl::StatusOr<T> result) {
  if (result.ok() || absl::IsUnavailable(result.status())) return result;
  return Damage(result.status().message());
}

// Converts the indices of a tensor's elements to and from those with one dimension moved to the
// front.
class MovedToFront {
 public:
  MovedToFront(const Shape& shape, int dimension) : length_(shape[dimension]) {
    for (int i = 0; i < shape.rank(); ++i) {
      if (i != dimension) (i < dimension ? outer_ : inner_) *= shape[i];
    }
  }

  int64_t row_elements() const { return outer_ * inner_; }
  int64_t FromOwnOrder(int64_t index) const { return Swap(index, outer_, length_); }
  int64_t ToOwnOrder(int64_t index) const { return Swap(index, length_, outer_); }

 private:
  // From [first, second, inner] to [second, first, inner].
  int64_t Swap(int64_t index, int64_t first, int64_t second) const {
    const int64_t line = index / inner_;
    return (line % second * first + line / second) * inner_ + index % inner_;
  }

  int64_t outer_ = 1;
  int64_t length_;
  int64_t inner_ = 1;
};

absl::Status Discard(int64_t /*offset*/, std::string_view /*bytes*/) { return absl::OkStatus(); }

}  // namespace

absl::StatusOr<CheckpointReader> CheckpointReader::Open(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder, ignored)) {
    return Refusal("there is no checkpoint at ", folder.string());
  }
  const std::filesystem::path path = folder / Manifest::kFileName;
  TESSERA_ASSIGN_OR_RETURN(const std::string text, OrDamage(ReadFile(path, Manifest::kMostBytes)));
  CheckpointReader reader;
  reader.folder_ = folder;
  TESSERA_ASSIGN_OR_RETURN(reader.manifest_, Manifest::Decode(text, path));
  if (const absl::Status status = reader.manifest_.CheckComplete(); !status.ok()) {
    return Damage(path.string(), " is damaged: ", status.message());
  }
  return reader;
}

absl::StatusOr<CheckpointReader> CheckpointReader::OpenOnAllRanks(
    World& world, const std::filesystem::path& folder) {
  RefreshFoldersAbove(folder / Manifest::kFileName);
  absl::StatusOr<CheckpointReader> reader = Open(folder);
  const auto identity = [&] { return reader.ok() ? Checksum(reader->manifest_.Encode()) : ""; };
  const std::string own = identity();
  const std::string expected = world.Broadcast("which checkpoint to load", own);
  const auto sees_it = [&] {
    reader = Open(folder);
    return identity() == expected;
  };
  if (!expected.empty() && own != expected && !absl::IsUnavailable(reader.status()) &&
      !AwaitSharedChange(folder / Manifest::kFileName, sees_it)) {
    reader = Refusal(folder.string(), " is not the checkpoint that rank 0 sees",
                     reader.ok() ? "" : ": ", reader.status().message());
  }
  return world.Agree(std::move(reader));
}

absl::Status CheckpointReader::HoldFiles() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (manifest_.files.size() > limit.rlim_cur / 2) return absl::OkStatus();
  for (const auto& [name, file] : manifest_.files) {
    TESSERA_ASSIGN_OR_RETURN(held_[name], OrDamage(File::OpenForReading(folder_ / name)));
  }
  return absl::OkStatus();
}

// Otherwise none is kept open: there may be more files than a process can hold.
absl::StatusOr<std::shared_ptr<File>> CheckpointReader::OpenFile(const std::string& name) const {
  const auto held = held_.find(name);
  return held != held_.end() ? held->second : File::OpenForReading(folder_ / name);
}

absl::StatusOr<std::shared_ptr<File>> CheckpointReader::OpenChecked(const std::string& name,
                                                                    std::string& head) const {
  const Manifest::File& listed = manifest_.files.at(name);
  TESSERA_ASSIGN_OR_RETURN(auto file, OrDamage(OpenFile(name)));
  if (file->size() != listed.bytes) {
    return Damage(file->name(), " is damaged: it has ", file->size(), " bytes, not ", listed.bytes);
  }
  head.resize(listed.head_bytes);
  TESSERA_RETURN_IF_ERROR(file->Read(0, listed.head_bytes, head.data()));
  if (Checksum(head) != listed.head_checksum) {
    return Damage(file->name(), " is damaged: its first ", listed.head_bytes,
                  " bytes do not match their checksum");
  }
  return file;
}

absl::StatusOr<std::shared_ptr<File>> CheckpointReader::FileOf(const Manifest::Piece& piece) {
  if (checked_.contains(piece.file)) return OpenFile(piece.file);
  std::string head;
  TESSERA_ASSIGN_OR_RETURN(auto file, OpenChecked(piece.file, head));
  checked_.insert(piece.file);
  return file;
}

absl::Status CheckpointReader::Read(const std::string& name, int64_t first_row, int64_t rows,
                                    const Consumer& consume, int dimension) {
  const Manifest::Tensor& tensor = manifest_.tensors.at(name);
  if (dimension != tensor.dimension) return ReadAcross(name, first_row, rows, consume, dimension);
  const int64_t begin = first_row * tensor.row_bytes();
  const int64_t end = begin + rows * tensor.row_bytes();
  for (const Manifest::Piece& piece : tensor.pieces) {
    const int64_t start = piece.first_row * tensor.row_bytes();
    const int64_t size = piece.rows * tensor.row_bytes();
    // What is wanted of this piece, counted from its start.
    const int64_t from = std::max<int64_t>(begin - start, 0);
    const int64_t to = std::min(end - start, size);
    if (from >= to) continue;
    TESSERA_ASSIGN_OR_RETURN(const auto file, FileOf(piece));
    for (int64_t number = from / Manifest::kBlockBytes; number * Manifest::kBlockBytes < to;
         ++number) {
      const int64_t at = number * Manifest::kBlockBytes;
      block_.resize(std::min(Manifest::kBlockBytes, size - at));
      TESSERA_RETURN_IF_ERROR(file->Read(piece.offset + at, std::ssize(block_), block_.data()));
      bytes_read_ += std::ssize(block_);
      if (piece.checksums.compare(number * kChecksumDigits, kChecksumDigits, Checksum(block_)) !=
          0) {
        return Damage(file->name(), " is damaged: the block of ", name, " at byte ",
                      piece.offset + at, " does not match its checksum");
      }
      const int64_t first = std::max(from, at);
      TESSERA_RETURN_IF_ERROR(
          consume(start + first - begin, std::string_view(block_).substr(first - at, to - first)));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::ReadAcross(const std::string& name, int64_t first_row, int64_t rows,
                                          const Consumer& consume, int dimension) {
  const Manifest::Tensor& tensor = manifest_.tensors.at(name);
  if (rows == 0 || tensor.shape.elements() == 0) return absl::OkStatus();
  const MovedToFront stored(tensor.shape, tensor.dimension);
  const MovedToFront wanted(tensor.shape, dimension);
  const int64_t width = SizeOf(tensor.dtype);
  const int64_t begin = first_row * wanted.row_elements();
  const int64_t count = rows * wanted.row_elements();
  std::string values(count * width, '\0');
  const auto pick = [&](int64_t offset, std::string_view bytes) {
    for (int64_t at = 0; at < std::ssize(bytes); at += width) {
      const int64_t place = wanted.FromOwnOrder(stored.ToOwnOrder((offset + at) / width)) - begin;
      if (place >= 0 && place < count) bytes.copy(&values[place * width], width, at);
    }
    return absl::OkStatus();
  };
  TESSERA_RETURN_IF_ERROR(Read(name, 0, tensor.rows(), pick, tensor.dimension));
  return consume(0, values);
}

absl::StatusOr<std::map<std::string, std::string>> CheckpointReader::ReadAttachments() const {
  std::map<std::string, std::string> attachments;
  for (const auto& [name, file] : manifest_.files) {
    if (file.head_bytes < file.bytes) continue;
    TESSERA_RETURN_IF_ERROR(OpenChecked(name, attachments[name]).status());
  }
  return attachments;
}

absl::Status CheckpointReader::ReadOwnRows(const StateTensor& tensor, const Consumer& consume) {
  TESSERA_ASSIGN_OR_RETURN(const int64_t rows, CountLocalRows(tensor));
  const auto stored = manifest_.tensors.find(tensor.name);
  if (stored == manifest_.tensors.end()) return Refusal(folder_.string(), " lacks ", tensor.name);
  const DType dtype = tensor.local.rows.dtype();
  if (stored->second.shape != tensor.shape || stored->second.dtype != dtype) {
    return Refusal(folder_.string(), " has ", tensor.name, " as ", NameOf(stored->second.dtype),
                   stored->second.shape.ToString(), ", not ", NameOf(dtype),
                   tensor.shape.ToString());
  }
  return Read(tensor.name, tensor.local.first_row, rows, consume, tensor.local.dimension);
}

absl::Status CheckpointReader::Verify(const std::vector<StateTensor>& tensors) {
  for (const StateTensor& tensor : tensors) TESSERA_RETURN_IF_ERROR(ReadOwnRows(tensor, Discard));
  return absl::OkStatus();
}

absl::Status CheckpointReader::Load(const std::vector<StateTensor>& tensors) {
  for (const StateTensor& tensor : tensors) {
    TESSERA_RETURN_IF_ERROR(ReadOwnRows(tensor, [&](int64_t offset, std::string_view bytes) {
      UploadBytes(bytes.data(), AsBytes(tensor.local.rows).Narrow(offset, std::ssize(bytes)));
      return absl::OkStatus();
    }));
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::VerifyAll() {
  for (const auto& [name, tensor] : manifest_.tensors) {
    TESSERA_RETURN_IF_ERROR(Read(name, 0, tensor.rows(), Discard, tensor.dimension));
  }
  return ReadAttachments().status();
}

}  // namespace tessera
