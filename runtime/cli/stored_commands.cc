// The commands that read what a run has stored.
#include "absl/strings/str_format.h"
#include "tessera/runtime/checkpoint/export.h"
#include "tessera/runtime/checkpoint/store.h"
#include "tessera/runtime/cli/commands.h"
#include "tessera/runtime/cli/parse.h"
#include "tessera/runtime/report/report.h"
#include "tessera/runtime/train/run_folder.h"

namespace tessera {
namespace {

using Operands = std::vector<std::string>;

absl::StatusOr<int> WithOperands(const Invocation& invocation, Command command,
                                 const std::function<absl::Status(const Operands&)>& body) {
  command.name = invocation.name;
  TESSERA_ASSIGN_OR_RETURN(const Parsed parsed, ParseArguments(command, invocation.arguments));
  Print(parsed.help);
  absl::Status status = parsed.help.empty() ? body(parsed.operands) : absl::OkStatus();
  if (status.ok()) return 0;
  if (!absl::IsUnavailable(status) && !absl::IsResourceExhausted(status)) return status;
  PrintError(std::string(status.message()));
  return kExitFailed;
}

// The checkpoints that a path stands for, the newest last.
absl::StatusOr<std::vector<std::filesystem::path>> CheckpointsAt(
    const std::filesystem::path& path) {
  std::vector<std::filesystem::path> found;
  for (const auto& folder : {path / RunFolder::kCheckpoints, path}) {
    for (const auto& [step, checkpoint] : CheckpointStore::List(folder))
      found.push_back(checkpoint);
  }
  std::error_code missing;
  if (found.empty() && std::filesystem::exists(path / RunFolder::kMetrics, missing)) {
    return Refusal("the run in ", path.string(), " has no checkpoint");
  }
  if (found.empty()) found.push_back(path);
  return found;
}

std::string Contents(const std::filesystem::path& path, const Manifest& manifest) {
  int64_t bytes = 0;
  for (const auto& [name, file] : manifest.files) bytes += file.bytes;
  std::string text = absl::StrCat(path.string(), ": format version ", Manifest::kVersion, ", ",
                                  FormatBytes(bytes), "\nnotes\n");
  for (const auto& [key, value] : manifest.notes) {
    if (!value.empty()) absl::StrAppendFormat(&text, "  %-28s %s\n", key, value);
  }
  text += "files\n";
  for (const auto& [name, file] : manifest.files) {
    absl::StrAppendFormat(&text, "  %-28s %s\n", name, FormatBytes(file.bytes));
  }
  text += "tensors\n";
  for (const auto& [name, tensor] : manifest.tensors) {
    absl::StrAppendFormat(&text, "  %-64s %s%s in %d %s\n", name, NameOf(tensor.dtype),
                          tensor.shape.ToString(), tensor.pieces.size(),
                          tensor.pieces.size() == 1 ? "piece" : "pieces");
  }
  return text;
}

absl::StatusOr<CheckpointReader> OpenAndHold(const std::filesystem::path& path) {
  TESSERA_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(path));
  TESSERA_RETURN_IF_ERROR(reader.HoldFiles());
  return reader;
}

// Whether a running job has removed a checkpoint that was found at `where`.
bool WasPruned(const std::filesystem::path& checkpoint, const std::filesystem::path& where) {
  std::error_code ignored;
  return checkpoint != where &&
         !std::filesystem::exists(std::filesystem::symlink_status(checkpoint, ignored));
}

// Calls `use` with the checkpoints at `where`, and starts over if it fails because the newest was
// pruned meanwhile.
absl::Status WithCheckpoints(
    const std::filesystem::path& where,
    const std::function<absl::Status(const std::vector<std::filesystem::path>&)>& use) {
  constexpr int kMostTries = 100;
  for (int tries = 1;; ++tries) {
    TESSERA_ASSIGN_OR_RETURN(const auto checkpoints, CheckpointsAt(where));
    absl::Status status = use(checkpoints);
    if (status.ok() || !WasPruned(checkpoints.back(), where) || tries == kMostTries) return status;
  }
}

absl::Status Inspect(const std::string& where, bool verify) {
  std::string text;
  absl::Status result = WithCheckpoints(where, [&](const auto& checkpoints) {
    text.clear();
    absl::Status oldest_failure;
    for (const std::filesystem::path& path :
         std::vector(checkpoints.rbegin(), checkpoints.rend())) {
      const bool is_newest = path == checkpoints.back();
      auto reader = verify ? OpenAndHold(path) : CheckpointReader::Open(path);
      const absl::Status status = reader.ok() && verify ? reader->VerifyAll() : reader.status();
      if (!status.ok() && !is_newest && WasPruned(path, where)) continue;
      if (verify || !is_newest) {
        text.insert(0, absl::StrCat(path.string(), !status.ok() ? ": unusable\n"
                                                   : verify     ? ": all checksums match\n"
                                                                : ": an earlier checkpoint\n"));
      }
      if (reader.ok() && is_newest) text.insert(0, Contents(path, reader->manifest()));
      if (!status.ok()) oldest_failure = status;
    }
    return oldest_failure;
  });
  Print(text);
  return result;
}

}  // namespace

absl::StatusOr<int> InspectCommand(const Invocation& invocation) {
  bool verify = false;
  return WithOperands(
      invocation,
      {"",
       "Lists what a checkpoint, or a run's newest, holds.",
       {SwitchFlag("verify", "Check every checksum, of all a run's checkpoints", verify)},
       "RUN|CHECKPOINT",
       1,
       1},
      [&](const Operands& operands) { return Inspect(operands[0], verify); });
}

absl::StatusOr<int> ExportCommand(const Invocation& invocation) {
  std::string dtype = "fp32";
  std::vector<std::string> dtypes = {"auto"};
  for (const HubDType& each : HubDTypes()) dtypes.emplace_back(each.name);
  std::optional<int64_t> max_shard_size;
  const auto body = [&](const Operands& operands) -> absl::Status {
    if (max_shard_size == 0) return Refusal("--max-shard-size must be above 0");
    ExportOptions options{.max_shard_bytes = max_shard_size.value_or(INT64_MAX)};
    for (const HubDType& each : HubDTypes()) {
      if (each.name == dtype) options.dtype = &each;
    }
    return WithCheckpoints(operands[0], [&](const auto& checkpoints) -> absl::Status {
      TESSERA_ASSIGN_OR_RETURN(CheckpointReader reader, OpenAndHold(checkpoints.back()));
      TESSERA_RETURN_IF_ERROR(ExportWeights(reader, operands[1], options));
      Print(absl::StrCat("exported ", checkpoints.back().string(), " to ", operands[1], "\n"));
      return absl::OkStatus();
    });
  };
  return WithOperands(
      invocation,
      {"",
       "Writes the weights of a checkpoint, or a run's newest, as a Hugging Face folder.",
       {ChoiceFlag("dtype", "Of the weights; auto keeps the source model's", dtype, dtypes),
        SizeFlag("max-shard-size", "Split the weights into indexed files of at most this size",
                 max_shard_size)},
       "RUN|CHECKPOINT DIR",
       2,
       2},
      body);
}

absl::StatusOr<int> ReportCommand(const Invocation& invocation) {
  const auto body = [](const Operands& runs) -> absl::Status {
    TESSERA_ASSIGN_OR_RETURN(const std::string page, RenderReport(runs));
    const std::filesystem::path path = std::filesystem::path(runs.front()) / "report.html";
    TESSERA_RETURN_IF_ERROR(Disk::Real().Replace(path, page));
    Print(path.string() + "\n");
    return absl::OkStatus();
  };
  return WithOperands(
      invocation,
      {"",
       "Writes report.html into the first run's folder, and compares it with the others.",
       {},
       "RUN [RUN...]",
       1,
       8},
      body);
}

}  // namespace tessera
