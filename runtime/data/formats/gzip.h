#pragma once

#include <zlib.h>

#include <string>
#include <string_view>

#include "tessera/tensor/io/file.h"

namespace tessera::token_formats {

// Inflates a file of one or more gzip members in constant memory. The file must outlive it.
class GzipReader {
 public:
  // Refuses to read, or to produce, more than `most_bytes`.
  GzipReader(const File& file, int64_t most_bytes);
  ~GzipReader();
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;

  // The next piece, which is valid until the next call. It is empty at the end.
  absl::StatusOr<std::string_view> Next();

 private:
  const File& file_;
  int64_t most_bytes_;
  z_stream stream_{};
  std::string input_;
  std::string output_;
  int64_t bytes_read_ = 0;
  int64_t bytes_produced_ = 0;
  bool is_between_members_ = false;
};

// Whether a gzip file can start with these bytes, of which there are at most a few KiB.
bool StartsAsGzip(std::string_view head);

}  // namespace tessera::token_formats
