#include "tessera/runtime/data/token_paths.h"

#include <algorithm>
#include <map>
#include <set>

#include "tessera/runtime/data/formats/formats.h"
#include "tessera/runtime/data/token_folder.h"

namespace tessera {
namespace {

using token_formats::Exists;
using token_formats::ReplaceExtension;

struct NamedPath {
  std::string path;
  std::string owner;  // The file of tokens that `path` stands for, unless it is one itself.
};

bool HasNumpyHeader(const std::string& path) {
  const auto file = File::OpenForReading(path);
  return file.ok() && token_formats::IsNumpy(token_formats::ReadBytes(**file, 0, 6).value_or(""));
}

// The file of tokens of which `path` is a side file, or "". It is named even if it is missing,
// unless other kinds of file have such names too.
std::string OwnerOf(const std::string& path) {
  if (path.ends_with(".ds.index")) return ReplaceExtension(path, ".index", "");
  if (path.ends_with(".ds.metadata")) return ReplaceExtension(path, ".metadata", "");
  if (path.ends_with(".idx") && token_formats::IsMegatronIndex(path)) {
    return ReplaceExtension(path, ".idx", ".bin");
  }
  if (path.ends_with(".csv.gz")) {
    const std::string tokens = ReplaceExtension(path, ".csv.gz", ".npy");
    return Exists(tokens) ? tokens : "";
  }
  const std::string masked = token_formats::MaskedBy(path);
  return path.ends_with(".loss") || (Exists(masked) && !HasNumpyHeader(masked)) ? masked : "";
}

// The file of tokens that has `path` and an extension as its name, or "".
absl::StatusOr<std::string> CompletePrefix(const std::string& path) {
  std::string found;
  for (const char* extension : {".bin", ".ds", ".npy"}) {
    if (!Exists(path + extension)) continue;
    if (!found.empty()) {
      return Refusal(path, " may mean ", found, " or ", path, extension, "; give the extension");
    }
    found = path + extension;
  }
  return found;
}

absl::Status AddPath(const std::string& path, std::vector<NamedPath>& paths) {
  std::error_code unknown;
  const bool is_folder = std::filesystem::is_directory(path, unknown);
  if (is_folder) {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> files, TokenFilesIn(path));
    for (const std::string& file : files) paths.push_back({file, OwnerOf(file)});
    if (!files.empty()) return absl::OkStatus();
  } else if (Exists(path)) {
    paths.push_back({path, OwnerOf(path)});
    return absl::OkStatus();
  }
  // Megatron's cache makes a folder of the prefix.
  TESSERA_ASSIGN_OR_RETURN(const std::string completed, CompletePrefix(path));
  if (is_folder && completed.empty()) {
    return Refusal(path, " is a folder with no .bin, .ds or .npy file directly in it; name the ",
                   "files to use, or give a pattern with *");
  }
  paths.push_back({path, completed});
  return absl::OkStatus();
}

absl::StatusOr<std::vector<NamedPath>> ExpandPaths(const std::vector<std::string>& given) {
  std::vector<NamedPath> paths;
  for (const std::string& path : given) {
    std::vector<std::string> matches;
    if (absl::StrContains(path, '*') && !Exists(path)) {
      TESSERA_ASSIGN_OR_RETURN(matches, PathsMatching(path));
    }
    if (matches.empty()) matches = {path};
    for (const std::string& match : matches) TESSERA_RETURN_IF_ERROR(AddPath(match, paths));
  }
  return paths;
}

// So that "./a.bin" is "a.bin". Links are not followed, since side files go by the link's name.
std::filesystem::path Normalized(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::absolute(path, unknown).lexically_normal();
}

// datatrove's merger leaves NAME.ds.metadata, with the total, beside 000_NAME.ds and the others.
bool IsMergedTotal(const std::string& side_file, const std::string& owner) {
  const std::filesystem::path path(owner);
  return side_file.ends_with(".ds.metadata") &&
         Exists(path.parent_path() / ("000_" + path.filename().string()));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ResolveTokenPaths(const std::vector<std::string>& paths) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<NamedPath> entries, ExpandPaths(paths));
  std::set<std::filesystem::path> named;
  for (const auto& [path, owner] : entries) {
    if (owner.empty()) named.insert(Normalized(path));
  }
  std::vector<std::string> resolved;
  // One of its other names stands for each owner, as often as it is given.
  std::map<std::filesystem::path, std::string> representatives;
  for (const auto& [path, owner] : entries) {
    if (owner.empty()) {
      resolved.push_back(path);
    } else if (!Exists(owner)) {
      if (!named.empty() && IsMergedTotal(path, owner)) continue;
      return Refusal(path, " is only a side file, and its tokens, ", owner, ", are missing");
    } else if (const auto key = Normalized(owner);
               !named.contains(key) && representatives.emplace(key, path).first->second == path) {
      resolved.push_back(owner);
    }
  }
  if (!std::ranges::all_of(resolved, token_formats::IsEmptyDatatroveShard)) {
    std::erase_if(resolved, token_formats::IsEmptyDatatroveShard);
  }
  return resolved;
}

}  // namespace tessera
