// A checkpoint's table of contents; see docs/checkpoints.md.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tessera/autograd/parallel/slice.h"
#include "tessera/autograd/parameter.h"
#include "tessera/tensor/dtype.h"
#include "tessera/tensor/shape.h"

namespace tessera {

struct Manifest {
  static constexpr const char* kFileName = "manifest.json";
  static constexpr int kNewestVersion = 4;
  static constexpr int64_t kBlockBytes = kMiB;
  static constexpr int64_t kMostBytes = 256 * kMiB;
  static constexpr int64_t kMostHeadBytes = 128 * kMiB;

  struct File {
    int64_t bytes = 0;
    // The part that no piece covers: a safetensors header, or all of any other file.
    int64_t head_bytes = 0;
    std::string head_checksum;
  };

  // Consecutive rows of a tensor, or some columns of them, in one file.
  struct Piece {
    std::string file;
    int64_t offset = 0;
    int64_t first_row = 0;
    int64_t rows = 0;
    std::string checksums;  // Of each block, counted from the piece's start, one after another.
    std::vector<parallel::Range> columns;  // As in `TensorRegion`.

    int64_t end_row() const { return first_row + rows; }
  };

  struct Tensor {
    DType dtype = kFloat32;
    Shape shape;
    std::vector<Piece> pieces;
    // Both as in `LocalRows`.
    int dimension = 0;
    Parameter::Stack stack;

    int64_t rows() const { return shape.rank() == 0 ? 1 : shape[dimension]; }
    int64_t row_elements() const { return rows() == 0 ? 0 : shape.elements() / rows(); }
    // Whether any piece holds only some columns.
    bool has_columns() const;
    // A piece's own, or else the range of all.
    std::vector<parallel::Range> ColumnsOf(const Piece& piece) const;
    int64_t RowBytesOf(const Piece& piece) const;
    int64_t BytesOf(const Piece& piece) const { return piece.rows * RowBytesOf(piece); }
  };

  std::map<std::string, std::string> notes;
  std::map<std::string, File> files;
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> base;  // As in `TrainingState`.

  // The oldest that can hold it, so that as many releases as possible can open it.
  int version() const;

  // Adds another rank's files and pieces.
  void Merge(Manifest part);
  // Fails unless each tensor's pieces cover it once, in order, and lie within their files.
  absl::Status CheckComplete() const;

  // JSON that ends with a checksum of itself.
  std::string Encode() const;
  // Gives DataLoss for anything but a sound manifest of another version. `source` names it.
  static absl::StatusOr<Manifest> Decode(const std::string& text, const std::string& source);
};

// Whether a checkpoint may have a file at this relative path, which cannot lead out of its folder.
bool IsStorableName(const std::string& name);

}  // namespace tessera
