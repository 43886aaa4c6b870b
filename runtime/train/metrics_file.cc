#include "tessera/runtime/train/metrics_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/file.h"
#include "tessera/tensor/io/json.h"

namespace tessera {

absl::Status ForEachMetricsLine(const std::filesystem::path& path,
                                absl::FunctionRef<void(const MetricsLine&)> visit) {
  const auto file = File::OpenForReading(path);
  if (!file.ok()) return absl::IsNotFound(file.status()) ? absl::OkStatus() : file.status();

  MetricsLine line{.number = 1};
  std::string text;
  const auto finish_line = [&](bool has_newline) {
    line.end += has_newline ? 1 : 0;
    line.has_newline = has_newline;
    if (!absl::StripAsciiWhitespace(text).empty()) {
      if (line.end - line.begin <= kMiB) line.fields = ParseJsonObject(text, "").value_or(nullptr);
      const auto step = line.fields.find("step");
      if (step != line.fields.end() && step->is_number_integer()) line.step = *step;
      visit(line);
    }
    line = {.number = line.number + 1, .begin = line.end, .end = line.end};
    text.clear();
  };

  std::string block;
  for (int64_t offset = 0; offset < (*file)->size(); offset += std::ssize(block)) {
    block.resize(std::min(kMiB, (*file)->size() - offset));
    TESSERA_RETURN_IF_ERROR((*file)->Read(offset, std::ssize(block), block.data()));
    bool is_first = true;
    for (const absl::string_view part : absl::StrSplit(block, '\n')) {
      if (!std::exchange(is_first, false)) finish_line(/*has_newline=*/true);
      line.end += std::ssize(part);
      if (std::ssize(text) <= kMiB) text.append(part.data(), part.size());
    }
  }
  finish_line(/*has_newline=*/false);
  return absl::OkStatus();
}

}  // namespace tessera
