#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tessera/runtime/data/data_source.h"
#include "tessera/tensor/io/file.h"

namespace tessera {

// Files read as one stream in which each byte is a token. Sample i is the `length` "tokens" from
// i * length on, and as "targets" those one further on. Nothing is read before it is needed.
class TextData : public DataSource {
 public:
  static absl::StatusOr<std::unique_ptr<TextData>> Open(const std::vector<std::string>& paths,
                                                        int64_t length, int64_t vocabulary);

  int64_t size() const override { return (tokens_ - 1) / length_; }
  std::vector<Field> fields() const override;
  absl::Status Read(int64_t index, std::span<void* const> outputs) const override;

  int64_t tokens() const { return tokens_; }

 private:
  TextData(int64_t length, int64_t vocabulary) : length_(length), vocabulary_(vocabulary) {}
  absl::StatusOr<std::vector<uint8_t>> ReadTokens(int64_t first, int64_t count) const;

  int64_t length_;
  int64_t vocabulary_;
  int64_t tokens_ = 0;
  std::vector<std::string> paths_;
  std::vector<int64_t> ends_;  // Of each file in the stream.
};

}  // namespace tessera
