#include "tessera/runtime/data/token_folder.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

bool IsHeldOut(const std::filesystem::path& path) {
  constexpr std::array<std::string_view, 6> kWords = {"dev", "eval",  "test",
                                                      "val", "valid", "validation"};
  const std::vector<std::string> words = absl::StrSplit(absl::AsciiStrToLower(path.stem().string()),
                                                        absl::ByAnyChar(" ._-0123456789"));
  return std::ranges::find_first_of(words, kWords) != words.end();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> TokenFilesIn(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    const std::string extension = absl::AsciiStrToLower(path.extension().string());
    if (path.filename().string().starts_with('.')) continue;
    if (extension == ".bin" || extension == ".ds" || extension == ".npy") files.push_back(path);
  }
  if (error) return Refusal("cannot list ", folder, ": ", error.message());
  std::ranges::sort(files);
  for (const std::string& file : files) {
    const char* mix = nullptr;
    if (IsHeldOut(file) != IsHeldOut(files.front())) mix = "training and validation data";
    if (std::filesystem::path(file).extension() != std::filesystem::path(files[0]).extension()) {
      mix = "two kinds of file";
    }
    if (mix == nullptr) continue;
    return Refusal(folder, " is a folder with ", mix, ", ", files.front(), " and ", file,
                   "; name the files to use, or give a pattern with *");
  }
  return files;
}

absl::StatusOr<std::vector<std::string>> PathsMatching(const std::string& pattern) {
  const std::string escaped =
      absl::StrReplaceAll(pattern, {{"\\", "\\\\"}, {"[", "\\["}, {"?", "\\?"}});
  // To pass over a folder that cannot be read would drop its data silently.
  const auto is_fatal = [](const char* /*path*/, int error) {
    return static_cast<int>(error != ENOENT && error != ENOTDIR);
  };
  glob_t found{};
  const absl::Cleanup release = [&] { globfree(&found); };
  const int result = glob(escaped.c_str(), GLOB_NOSORT, is_fatal, &found);
  if (result != 0 && result != GLOB_NOMATCH) return Refusal("cannot list a folder of ", pattern);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(paths);
  return paths;
}

}  // namespace tessera
