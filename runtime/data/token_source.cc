#include "tessera/runtime/data/token_source.h"

#include <algorithm>

#include "tessera/runtime/data/mixture.h"
#include "tessera/tensor/status.h"

namespace tessera {

std::vector<Field> TokenFields(const TokenOptions& options) {
  std::vector<Field> fields;
  for (const char* name : {"tokens", "targets", "positions", "documents"}) {
    fields.push_back({name, {options.length}, kInt32});
  }
  if (!options.marks_documents) fields.resize(2);
  return fields;
}

TokenSource::TokenSource(std::vector<TokenFile> files, const TokenOptions& options)
    : files_(std::move(files)), options_(options) {
  for (const TokenFile& file : files_) {
    starts_.push_back(starts_.back() + file.layout().count / file.layout().values_per_item());
  }
}

absl::Status TokenSource::Read(int64_t index, std::span<void* const> outputs) const {
  const auto field = [&](size_t number) {
    return std::span(static_cast<int32_t*>(outputs[number]), options_.length);
  };
  if (!options_.marks_documents) return ReadSample(index, {field(0), field(1)});
  const std::span positions = field(2);
  const std::span documents = field(3);
  TESSERA_RETURN_IF_ERROR(ReadSample(index, {field(0), field(1), positions}));
  for (size_t i = 0; i < positions.size(); ++i) {
    documents[i] = i == 0 ? 0 : documents[i - 1] + (positions[i] == 0 ? 1 : 0);
  }
  return absl::OkStatus();
}

std::pair<const TokenFile&, int64_t> TokenSource::Locate(int64_t item) const {
  const size_t index = std::ranges::upper_bound(starts_, item) - starts_.begin() - 1;
  return {files_[index], item - starts_[index]};
}

std::vector<const TokenFile*> TokenFilesOf(const DataSource& source) {
  std::vector<const TokenFile*> files;
  for (const DataSource* part : PartsOf(source)) {
    const auto* tokens = dynamic_cast<const TokenSource*>(part);
    if (tokens == nullptr) continue;
    for (const TokenFile& file : tokens->files()) files.push_back(&file);
  }
  return files;
}

}  // namespace tessera
