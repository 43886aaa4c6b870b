#include "tessera/runtime/checkpoint/reshard.h"

#include <algorithm>
#include <utility>

#include "tessera/tensor/status.h"

namespace tessera {
namespace {

using parallel::Range;
constexpr int64_t kBlockBytes = Manifest::kBlockBytes;

// Joins short runs of bytes into blocks, since a consumer may wait for a device in each call.
class BlockJoiner {
 public:
  explicit BlockJoiner(const ByteConsumer& consume) : consume_(consume) {}

  absl::Status Append(std::string_view bytes) {
    if (std::ssize(pending_) + std::ssize(bytes) > kBlockBytes) TESSERA_RETURN_IF_ERROR(Flush());
    if (std::ssize(bytes) == kBlockBytes) return HandOver(bytes);
    pending_ += bytes;
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (!pending_.empty()) TESSERA_RETURN_IF_ERROR(HandOver(pending_));
    pending_.clear();
    return absl::OkStatus();
  }

 private:
  absl::Status HandOver(std::string_view bytes) {
    return consume_(std::exchange(offset_, offset_ + std::ssize(bytes)), bytes);
  }

  const ByteConsumer& consume_;
  std::string pending_;
  int64_t offset_ = 0;
};

// Opens a piece at the first copy from it, and keeps the block that was last read.
struct PieceCursor {
  absl::Status Copy(Range bytes, const PieceOpener& open, BlockJoiner& output) {
    if (!read) {
      TESSERA_ASSIGN_OR_RETURN(read, open(*piece));
    }
    for (int64_t at = bytes.first; at < bytes.end();) {
      if (at / kBlockBytes != number) {
        number = at / kBlockBytes;
        TESSERA_RETURN_IF_ERROR(read(number, block));
      }
      const auto part = std::string_view(block).substr(at % kBlockBytes, bytes.end() - at);
      TESSERA_RETURN_IF_ERROR(output.Append(part));
      at += std::ssize(part);
    }
    return absl::OkStatus();
  }

  const Manifest::Piece* piece = nullptr;
  int64_t row_bytes = 0;
  BlockReader read;
  int64_t number = -1;
  std::string block;
};

// Bytes to take from each row of a piece.
struct RowSpan {
  PieceCursor* source = nullptr;
  Range bytes;
};

// Where `columns` of a row are, in their order. `cursors` has the pieces that share the row.
std::vector<RowSpan> FindColumns(const Manifest::Tensor& tensor, const std::vector<Range>& columns,
                                 std::vector<PieceCursor>& cursors) {
  const int64_t width = SizeOf(tensor.dtype);
  std::vector<std::pair<int64_t, RowSpan>> placed;  // With its index among `columns`.
  for (PieceCursor& source : cursors) {
    int64_t stored_before = 0;
    for (const Range& stored : tensor.ColumnsOf(*source.piece)) {
      int64_t wanted_before = 0;
      for (const Range& wanted : columns) {
        const int64_t first = std::max(stored.first, wanted.first);
        if (const int64_t count = std::min(stored.end(), wanted.end()) - first; count > 0) {
          const Range bytes{(stored_before + first - stored.first) * width, count * width};
          placed.emplace_back(wanted_before + first - wanted.first, RowSpan{&source, bytes});
        }
        wanted_before += wanted.count;
      }
      stored_before += stored.count;
    }
  }
  std::ranges::sort(placed, {}, &std::pair<int64_t, RowSpan>::first);
  std::vector<RowSpan> spans;
  for (const auto& [place, span] : placed) {
    if (!spans.empty() && spans.back().source == span.source &&
        spans.back().bytes.end() == span.bytes.first) {
      spans.back().bytes.count += span.bytes.count;
    } else {
      spans.push_back(span);
    }
  }
  return spans;
}

absl::Status CopyRows(Range rows, const std::vector<RowSpan>& spans, const PieceOpener& open,
                      BlockJoiner& output) {
  // Whole rows of one piece are contiguous, and a vector's are too short to copy one by one.
  const bool is_contiguous =
      spans.size() == 1 && spans[0].bytes.count == spans[0].source->row_bytes;
  const int64_t step = is_contiguous ? rows.count : 1;
  for (int64_t row = rows.first; row < rows.end(); row += step) {
    for (const auto& [source, bytes] : spans) {
      const int64_t start = (row - source->piece->first_row) * source->row_bytes + bytes.first;
      TESSERA_RETURN_IF_ERROR(source->Copy({start, step * bytes.count}, open, output));
    }
  }
  return absl::OkStatus();
}

// Rows and columns are those of the tensor as it was saved, with its `dimension` in front.
absl::Status ReadAsSaved(const Manifest::Tensor& tensor, const std::vector<Range>& rows,
                         const std::vector<Range>& columns, const PieceOpener& open,
                         const ByteConsumer& consume) {
  BlockJoiner output(consume);
  for (const Range& range : rows) {
    std::vector<PieceCursor> cursors;
    auto next = tensor.pieces.begin();
    // Each turn takes rows that the same pieces share.
    for (int64_t row = range.first; row < range.end();) {
      std::erase_if(cursors, [&](const PieceCursor& each) { return each.piece->end_row() <= row; });
      for (; next != tensor.pieces.end() && next->first_row <= row; ++next) {
        if (next->end_row() > row) cursors.push_back({&*next, tensor.RowBytesOf(*next)});
      }
      int64_t end = range.end();
      for (const PieceCursor& each : cursors) end = std::min(end, each.piece->end_row());
      TESSERA_RETURN_IF_ERROR(
          CopyRows({row, end - row}, FindColumns(tensor, columns, cursors), open, output));
      row = end;
    }
  }
  return output.Flush();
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

  int64_t FromOwnOrder(int64_t index) const { return Swap(index, outer_, length_); }
  int64_t ToOwnOrder(int64_t index) const { return Swap(index, length_, outer_); }

  // The indices, in the tensor's own order, of the elements in these rows.
  std::vector<Range> ElementsOf(const std::vector<Range>& rows) const {
    std::vector<Range> elements;
    for (int64_t i = 0; i < outer_; ++i) {
      for (const auto [first, count] : rows) {
        elements.push_back({(i * length_ + first) * inner_, count * inner_});
      }
    }
    return elements;
  }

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

absl::Status ReadTransposed(const Manifest::Tensor& tensor, const TensorRegion& region,
                            const PieceOpener& open, const ByteConsumer& consume) {
  // The region's rows are some columns of each saved row. If it has columns, those are saved rows.
  const std::vector<Range> rows =
      region.columns.empty() ? std::vector{Range{0, tensor.rows()}} : region.columns;
  const std::vector<Range> columns =
      MovedToFront(tensor.shape.With(tensor.dimension, 1), region.dimension)
          .ElementsOf(region.rows);
  const Shape shape = region.Within(tensor.shape);
  const MovedToFront saved(shape, tensor.dimension);
  const MovedToFront wanted(shape, region.dimension);
  const int64_t width = SizeOf(tensor.dtype);
  std::string values(shape.elements() * width, '\0');
  const auto scatter = [&](int64_t offset, std::string_view bytes) {
    for (int64_t at = 0; at < std::ssize(bytes); at += width) {
      const int64_t place = wanted.FromOwnOrder(saved.ToOwnOrder((offset + at) / width));
      bytes.copy(&values[place * width], width, at);
    }
    return absl::OkStatus();
  };
  TESSERA_RETURN_IF_ERROR(ReadAsSaved(tensor, rows, columns, open, scatter));
  return consume(0, values);
}

}  // namespace

absl::Status ReadRegion(const Manifest::Tensor& tensor, const TensorRegion& region,
                        const PieceOpener& open, const ByteConsumer& consume) {
  if (TotalCount(region.rows) == 0 || tensor.shape.elements() == 0) return absl::OkStatus();
  if (region.dimension != tensor.dimension) return ReadTransposed(tensor, region, open, consume);
  const std::vector<Range> columns =
      region.columns.empty() ? std::vector{Range{0, tensor.row_elements()}} : region.columns;
  return ReadAsSaved(tensor, region.rows, columns, open, consume);
}

}  // namespace tessera
