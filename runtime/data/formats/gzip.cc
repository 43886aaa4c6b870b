#include "tessera/runtime/data/formats/gzip.h"

#include <algorithm>
#include <new>

#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/memory.h"

namespace tessera::token_formats {
namespace {

constexpr int64_t kGzipPieceBytes = 64 * kKiB;

void StartInflating(z_stream& stream) {
  constexpr int kExpectGzipHeader = 16;
  if (inflateInit2(&stream, MAX_WBITS + kExpectGzipHeader) != Z_OK) throw std::bad_alloc();
}

void SetInput(z_stream& stream, std::string& input) {
  stream.next_in = reinterpret_cast<Bytef*>(input.data());
  stream.avail_in = input.size();
}

int InflateInto(z_stream& stream, std::string& output) {
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  stream.avail_out = output.size();
  return inflate(&stream, Z_NO_FLUSH);
}

}  // namespace

GzipReader::GzipReader(const File& file, int64_t most_bytes)
    : file_(file), most_bytes_(most_bytes), output_(kGzipPieceBytes, '\0') {
  StartInflating(stream_);
}

GzipReader::~GzipReader() { inflateEnd(&stream_); }

absl::StatusOr<std::string_view> GzipReader::Next() {
  while (true) {
    if (stream_.avail_in == 0) {
      if (bytes_read_ == file_.size() && is_between_members_) return std::string_view();
      input_.resize(std::min(kGzipPieceBytes, file_.size() - bytes_read_));
      TESSERA_RETURN_IF_ERROR(file_.Read(bytes_read_, std::ssize(input_), input_.data()));
      bytes_read_ += std::ssize(input_);
      SetInput(stream_, input_);
    }
    if (is_between_members_) inflateReset(&stream_);
    const int result = InflateInto(stream_, output_);
    if (result == Z_BUF_ERROR) return Refusal(file_.name(), " is cut short");
    if (result != Z_OK && result != Z_STREAM_END) {
      return Refusal(file_.name(), " is damaged, or not compressed with gzip: ",
                     stream_.msg != nullptr ? stream_.msg : zError(result));
    }
    is_between_members_ = result == Z_STREAM_END;
    const std::string_view piece(output_.data(), output_.size() - stream_.avail_out);
    bytes_produced_ += std::ssize(piece);
    if (std::max(bytes_read_, bytes_produced_) > most_bytes_) {
      return Refusal(file_.name(), " is too large: it holds more than the limit of ",
                     FormatBytes(most_bytes_));
    }
    if (!piece.empty()) return piece;
  }
}

bool StartsAsGzip(std::string_view head) {
  if (!head.starts_with("\x1f\x8b\x08")) return false;
  std::string input(head);
  std::string output(kGzipPieceBytes, '\0');
  z_stream stream{};
  StartInflating(stream);
  SetInput(stream, input);
  const int result = InflateInto(stream, output);
  inflateEnd(&stream);
  return result != Z_DATA_ERROR;
}

}  // namespace tessera::token_formats
