#include "tessera/runtime/data/text_data.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace tessera {

absl::StatusOr<std::unique_ptr<TextData>> TextData::Open(const std::vector<std::string>& paths,
                                                         int64_t length, int64_t vocabulary) {
  std::unique_ptr<TextData> data(new TextData(length, vocabulary));
  for (const std::string& path : paths) {
    TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
    if (file->size() == 0) return Refusal(path, " is empty");
    data->paths_.push_back(path);
    data->ends_.push_back(data->tokens_ += file->size());
  }
  if (data->tokens_ <= length) {
    return Refusal(absl::StrJoin(paths, ", "), " has ", data->tokens_,
                   " tokens, but one sample needs ", length + 1,
                   "; give more data or lower --seq-len");
  }
  // Every token is checked when it is read. Looking at the first ones now refuses most bad data
  // before the run starts, at a cost that does not grow with the data.
  if (vocabulary <= UINT8_MAX) {
    TESSERA_RETURN_IF_ERROR(data->ReadTokens(0, std::min(data->tokens_, 16 * kMiB)).status());
  }
  return data;
}

std::vector<Field> TextData::fields() const {
  return {{"tokens", {length_}, kInt32}, {"targets", {length_}, kInt32}};
}

absl::Status TextData::Read(int64_t index, std::span<void* const> outputs) const {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<uint8_t> tokens,
                           ReadTokens(index * length_, length_ + 1));
  std::copy_n(tokens.begin(), length_, static_cast<int32_t*>(outputs[0]));
  std::copy_n(tokens.begin() + 1, length_, static_cast<int32_t*>(outputs[1]));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint8_t>> TextData::ReadTokens(int64_t first, int64_t count) const {
  std::vector<uint8_t> tokens(count);
  size_t part = std::ranges::upper_bound(ends_, first) - ends_.begin();
  for (int64_t done = 0; done < count; ++part) {
    const int64_t offset = first + done - (part == 0 ? 0 : ends_[part - 1]);
    const auto piece =
        std::span(tokens).subspan(done, std::min(count - done, ends_[part] - first - done));
    // Opened anew each time, because there may be more files than a process can hold open.
    TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(paths_[part]));
    TESSERA_RETURN_IF_ERROR(file->Read(offset, std::ssize(piece), piece.data()));
    const auto bad =
        std::ranges::find_if(piece, [&](uint8_t token) { return token >= vocabulary_; });
    if (bad != piece.end()) {
      return Refusal(paths_[part], ": token ", int{*bad}, " at offset ",
                     offset + (bad - piece.begin()), " is beyond the model's vocabulary of ",
                     vocabulary_, "; each byte of a text file is a token");
    }
    done += std::ssize(piece);
  }
  return tokens;
}

}  // namespace tessera
