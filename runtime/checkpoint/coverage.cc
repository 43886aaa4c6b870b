#include "tessera/runtime/checkpoint/coverage.h"

#include <algorithm>

#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// Sweeps down the rows: in each of its columns, a piece must start where the one before has ended.
absl::Status CheckTensor(const std::string& name, const Manifest::Tensor& tensor) {
  if (!std::ranges::is_sorted(tensor.pieces, {}, &Manifest::Piece::first_row)) {
    return Refusal("the pieces of ", name, " are out of order");
  }
  const auto fault = [&](int64_t row, int64_t column, const char* what) {
    return Refusal("row ", row, tensor.has_columns() ? absl::StrCat(", column ", column) : "",
                   " of ", name, what);
  };
  // How many rows are covered so far, in the columns from each key up to the next.
  std::map<int64_t, int64_t> covered = {{0, 0}};
  const auto split_at = [&](int64_t column) {
    return covered.emplace(column, std::prev(covered.upper_bound(column))->second).first;
  };
  for (const Manifest::Piece& piece : tensor.pieces) {
    for (const parallel::Range& columns : tensor.ColumnsOf(piece)) {
      if (piece.end_row() > tensor.rows() || columns.end() > tensor.row_elements()) {
        return Refusal("a piece of ", name, " lies outside its shape ", tensor.shape.ToString());
      }
      const auto end = split_at(columns.end());
      const auto begin = split_at(columns.first);
      for (auto span = begin; span != end; ++span) {
        const auto [column, rows] = *span;
        if (rows < piece.first_row) return fault(rows, column, " is missing");
        if (rows > piece.first_row) return fault(piece.first_row, column, " is there twice");
      }
      covered.erase(begin, end);
      covered.emplace(columns.first, piece.end_row());
    }
  }
  for (const auto& [column, rows] : covered) {
    if (column < tensor.row_elements() && rows < tensor.rows()) {
      return fault(rows, column, " is missing");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCoverage(const Manifest& manifest) {
  for (const auto& [name, tensor] : manifest.tensors) {
    TESSERA_RETURN_IF_ERROR(CheckTensor(name, tensor));
  }
  return absl::OkStatus();
}

}  // namespace tessera
