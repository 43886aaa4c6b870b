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
  if (!absl::IsUnavailable(status)) return status;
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

absl::Status Inspect(const std::string& where, bool verify) {
  TESSERA_ASSIGN_OR_RETURN(const auto checkpoints, CheckpointsAt(where));
  absl::Status first_failure;
  for (const std::filesystem::path& path : checkpoints) {
    auto reader = CheckpointReader::Open(path);
    if (reader.ok() && path == checkpoints.back()) Print(Contents(path, reader->manifest()));
    const absl::Status status = reader.ok() && verify ? reader->VerifyAll() : reader.status();
    if (verify || path != checkpoints.back()) {
      Print(absl::StrCat(path.string(), !status.ok() ? ": unusable\n"
                                        : verify     ? ": all checksums match\n"
                                                     : ": an earlier checkpoint\n"));
    }
    first_failure.Update(status);
  }
  return first_failure;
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
  const auto body = [&](const Operands& operands) -> absl::Status {
    TESSERA_ASSIGN_OR_RETURN(const auto checkpoints, CheckpointsAt(operands[0]));
    TESSERA_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(checkpoints.back()));
    TESSERA_RETURN_IF_ERROR(
        ExportWeights(reader, operands[1], dtype == "bf16" ? kBFloat16 : kFloat32));
    Print(absl::StrCat("exported ", checkpoints.back().string(), " to ", operands[1], "\n"));
    return absl::OkStatus();
  };
  return WithOperands(
      invocation,
      {"",
       "Writes the weights of a checkpoint, or a run's newest, as a Hugging Face folder.",
       {ChoiceFlag("dtype", "Of the weights", dtype, {"fp32", "bf16"})},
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
