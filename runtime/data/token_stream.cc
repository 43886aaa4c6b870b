// Samples that are cut from one stream of tokens.
#include <algorithm>

#include "tessera/runtime/data/token_source.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

class TokenStream : public TokenSource {
 public:
  using TokenSource::TokenSource;

  int64_t size() const override { return (items() - 1) / options().length; }

  absl::Status CheckStart() const {
    if (size() == 0) {
      return Refusal(files().front().path(),
                     files().size() > 1 ? " and the other files have " : " has ", items(),
                     " tokens, but one sample needs ", options().length + 1,
                     "; give more data or lower --seq-len");
    }
    const int64_t count = std::min(items(), kTokensCheckedAtStart);
    std::vector<int32_t> tokens;
    for (int64_t first = 0; first < count; first += std::ssize(tokens)) {
      tokens.resize(std::min(64 * kKiB, count - first));
      TESSERA_RETURN_IF_ERROR(ReadTokens(first, tokens));
      TESSERA_RETURN_IF_ERROR(ApplyLossMasks(first, tokens));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadSample(int64_t index, const Sample& sample) const override {
    const int64_t length = options().length;
    std::vector<int32_t> tokens(length + 1);
    TESSERA_RETURN_IF_ERROR(ReadTokens(index * length, tokens));
    std::copy_n(tokens.begin(), length, sample.tokens.begin());
    std::copy_n(tokens.begin() + 1, length, sample.targets.begin());
    for (size_t i = 0; i < sample.positions.size(); ++i) {
      const bool starts = i == 0 || tokens[i - 1] == options().document_end;
      sample.positions[i] = starts ? 0 : sample.positions[i - 1] + 1;
    }
    return ApplyLossMasks(index * length + 1, sample.targets);
  }

  absl::Status ReadTokens(int64_t first, std::span<int32_t> tokens) const {
    return ForEachFile(first, tokens, [](const TokenFile& file, int64_t start, auto part) {
      return file.Read(start, part);
    });
  }

  absl::Status ApplyLossMasks(int64_t first, std::span<int32_t> targets) const {
    return ForEachFile(first, targets, [](const TokenFile& file, int64_t start, auto part) {
      return file.ApplyLossMask(start, part);
    });
  }

  // Splits `tokens`, which start at number `first` of the stream, where files end.
  template <typename Visit>
  absl::Status ForEachFile(int64_t first, std::span<int32_t> tokens, const Visit& visit) const {
    while (!tokens.empty()) {
      const auto [file, start] = Locate(first);
      const int64_t count = std::min(std::ssize(tokens), file.layout().count - start);
      TESSERA_RETURN_IF_ERROR(visit(file, start, tokens.first(count)));
      tokens = tokens.subspan(count);
      first += count;
    }
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<std::shared_ptr<DataSource>> OpenTokenStream(std::vector<TokenFile> files,
                                                            const TokenOptions& options) {
  auto stream = std::make_shared<TokenStream>(std::move(files), options);
  TESSERA_RETURN_IF_ERROR(stream->CheckStart());
  return stream;
}

}  // namespace tessera
