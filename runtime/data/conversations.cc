// Samples that are stored as rows: one padded conversation each, or several packed ones.
#include <algorithm>
#include <numeric>

#include "tessera/runtime/data/token_source.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

// Refuses a length that would cut off a target of any row. Tokens after a row's last target are
// padding, whatever they are.
absl::Status CheckOnlyPaddingIsCut(const TokenFile& file, int64_t length) {
  const TokenLayout& layout = file.layout();
  const int64_t stored = layout.conversation_length;
  if (stored - 1 <= length) return absl::OkStatus();
  std::vector<int32_t> labels(stored - 1 - length);
  int64_t needed = 0;
  for (int64_t row = 0; row < layout.count; row += layout.values_per_item()) {
    TESSERA_RETURN_IF_ERROR(file.Read(row + stored + 1 + length, labels, TokenFile::Kind::kLabels));
    const auto last =
        std::find_if(labels.rbegin(), labels.rend(), [](int32_t x) { return x >= 0; });
    if (last != labels.rend()) needed = std::max(needed, length + (labels.rend() - last));
    if (needed == stored - 1) break;
  }
  if (needed == 0) return absl::OkStatus();
  return Refusal(file.path(), " has conversations for --seq-len ", stored - 1, ", which ", length,
                 " would cut; give at least ", needed, ", or prepare the file with a shorter one");
}

class Conversations : public TokenSource {
 public:
  using TokenSource::TokenSource;

  int64_t size() const override { return items(); }

  absl::Status CheckStart() const {
    const int64_t length = options().length;
    for (const TokenFile& file : files()) {
      TESSERA_RETURN_IF_ERROR(CheckOnlyPaddingIsCut(file, length));
    }
    // Short rows count for more, since each takes several reads.
    const int64_t most = CeilDiv(kTokensCheckedAtStart, 2 * std::max<int64_t>(length, 256));
    std::vector<int32_t> row(length);
    std::vector<int32_t> positions(length);
    for (int64_t i = 0; i < std::min(size(), most); ++i) {
      TESSERA_RETURN_IF_ERROR(ReadSample(i, {row, row, positions}));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadSample(int64_t index, const Sample& sample) const override {
    const auto [file, number] = Locate(index);
    const int64_t stored = file.layout().conversation_length;
    const int64_t row = number * file.layout().values_per_item();
    const int64_t used = std::min(stored - 1, options().length);
    std::ranges::fill(sample.tokens, 0);
    std::ranges::fill(sample.targets, -1);
    std::iota(sample.positions.begin(), sample.positions.end(), 0);
    TESSERA_RETURN_IF_ERROR(file.Read(row, sample.tokens.first(used)));
    TESSERA_RETURN_IF_ERROR(
        file.Read(row + stored + 1, sample.targets.first(used), TokenFile::Kind::kLabels));
    if (!file.layout().is_packed) return absl::OkStatus();

    std::vector<int32_t> positions(used + 1);
    TESSERA_RETURN_IF_ERROR(file.Read(row + 2 * stored, positions, TokenFile::Kind::kPositions));
    for (int64_t i = 0; i <= used; ++i) {
      if (positions[i] != 0 && (i == 0 || positions[i] != positions[i - 1] + 1)) {
        return Refusal(file.path(), ": in row ", number, ", token ", i, " has position ",
                       positions[i], "; positions count up from 0 in each conversation");
      }
      // The last token of a conversation predicts nothing.
      if (i > 0 && positions[i] == 0) sample.targets[i - 1] = -1;
    }
    std::copy_n(positions.begin(), used, sample.positions.begin());
    std::iota(sample.positions.begin() + used, sample.positions.end(), 0);
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<std::shared_ptr<DataSource>> OpenConversations(std::vector<TokenFile> files,
                                                              const TokenOptions& options) {
  auto conversations = std::make_shared<Conversations>(std::move(files), options);
  TESSERA_RETURN_IF_ERROR(conversations->CheckStart());
  return conversations;
}

}  // namespace tessera
