#include "tessera/runtime/train/run_folder.h"

namespace tessera {
namespace {

constexpr const char* kMetricsFile = "metrics.jsonl";

}  // namespace

absl::Status RunFolder::CheckUnused(const std::filesystem::path& folder) {
  std::error_code missing;
  if (std::filesystem::file_size(folder / kMetricsFile, missing) == 0 || missing)
    return absl::OkStatus();
  return Refusal(folder.string(), " holds a run already; choose another --out, or remove it");
}

absl::StatusOr<RunFolder> RunFolder::Create(const std::filesystem::path& folder,
                                            const std::string& config) {
  TESSERA_RETURN_IF_ERROR(CheckUnused(folder));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return Refusal("cannot create the folder ", folder.string(), ": ", error.message());
  TESSERA_ASSIGN_OR_RETURN(const auto config_file, File::Create(folder / "config.toml"));
  TESSERA_RETURN_IF_ERROR(config_file->Append(config));
  RunFolder run;
  TESSERA_ASSIGN_OR_RETURN(run.metrics_, File::Create(folder / kMetricsFile));
  return run;
}

}  // namespace tessera
