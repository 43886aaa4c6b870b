#include "tessera/runtime/checkpoint/manifest.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_split.h"
#include "tessera/runtime/checkpoint/coverage.h"
#include "tessera/runtime/checkpoint/region.h"
#include "tessera/tensor/io/checksum.h"
#include "tessera/tensor/io/json.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

constexpr const char* kFormatName = "tessera-checkpoint";

// Every version ends like this, so that damage can be told from a format that is merely newer.
std::string TrailerFor(std::string_view body) {
  return absl::StrCat(",\n\"checksum\": \"", Checksum(body), "\"}\n");
}

int64_t ReadCount(const nlohmann::json& value) {
  if (value.is_number_unsigned() && value.get<uint64_t>() <= uint64_t{1} << 60) return value;
  throw std::invalid_argument("a size or an offset is out of range");
}

Manifest::Piece ReadPiece(const nlohmann::json& entry) {
  Manifest::Piece piece{entry.at(0), ReadCount(entry.at(1)), ReadCount(entry.at(2)),
                        ReadCount(entry.at(3)), entry.at(4)};
  if (entry.size() == 5) return piece;
  for (const nlohmann::json& range : entry.at(5)) {
    piece.columns.push_back({ReadCount(range.at(0)), ReadCount(range.at(1))});
  }
  // The coverage check would not notice an empty range, nor repeated ones in a piece without rows.
  if (piece.rows == 0 || piece.columns.empty() ||
      std::ranges::count(piece.columns, 0, &parallel::Range::count) > 0) {
    throw std::invalid_argument("a range of columns is empty");
  }
  return piece;
}

nlohmann::json EncodePiece(const Manifest::Piece& piece) {
  nlohmann::json entry = {piece.file, piece.offset, piece.first_row, piece.rows, piece.checksums};
  for (const auto [first, count] : piece.columns) entry[5].push_back({first, count});
  return entry;
}

Manifest::Tensor ReadManifestTensor(const nlohmann::json& entry) {
  constexpr std::array kTypes = {kFloat32, kBFloat16, kInt32, kInt64, kUInt8};
  const auto* dtype =
      std::ranges::find_if(kTypes, [&](DType type) { return entry.at("dtype") == NameOf(type); });
  if (dtype == kTypes.end()) throw std::invalid_argument("a tensor has an unknown dtype");
  std::vector<int64_t> extents;
  for (const nlohmann::json& extent : entry.at("shape")) extents.push_back(ReadCount(extent));
  Manifest::Tensor tensor{*dtype, Shape(extents)};
  if (entry.contains("dimension")) {
    const int64_t dimension = ReadCount(entry["dimension"]);
    if (dimension >= tensor.shape.rank())
      throw std::invalid_argument("a dimension is out of range");
    tensor.dimension = static_cast<int>(dimension);
  }
  if (entry.contains("stack")) {
    const nlohmann::json& stack = entry["stack"];
    tensor.stack = {ReadCount(stack.at(0)), stack.at(1), stack.at(2)};
    if (!tensor.stack.Divides(tensor.shape)) {
      throw std::invalid_argument("a tensor cannot be cut into the matrices of its stack");
    }
  }
  for (const nlohmann::json& piece : entry.at("pieces")) tensor.pieces.push_back(ReadPiece(piece));
  if (tensor.has_columns() && (tensor.shape.rank() != 2 || tensor.dimension != 0)) {
    throw std::invalid_argument("only a matrix that was saved by rows can have ranges of columns");
  }
  return tensor;
}

Manifest ReadManifest(const nlohmann::json& root) {
  Manifest manifest{.notes = root.at("notes")};
  if (root.contains("base")) root.at("base").get_to(manifest.base);
  for (const auto& item : root.at("files").items()) {
    const nlohmann::json& file = item.value();
    manifest.files[item.key()] = {ReadCount(file.at("bytes")), ReadCount(file.at("head_bytes")),
                                  file.at("head_checksum")};
  }
  for (const auto& item : root.at("tensors").items()) {
    manifest.tensors[item.key()] = ReadManifestTensor(item.value());
  }
  return manifest;
}

}  // namespace

bool IsStorableName(const std::string& name) {
  for (const absl::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == "." || part == ".." || part == Manifest::kFileName) return false;
  }
  return name.find('\0') == std::string::npos;
}

bool Manifest::Tensor::has_columns() const {
  return std::ranges::any_of(pieces, [](const Piece& piece) { return !piece.columns.empty(); });
}

std::vector<parallel::Range> Manifest::Tensor::ColumnsOf(const Piece& piece) const {
  return piece.columns.empty() ? std::vector{parallel::Range{0, row_elements()}} : piece.columns;
}

int64_t Manifest::Tensor::RowBytesOf(const Piece& piece) const {
  return (piece.columns.empty() ? row_elements() : TotalCount(piece.columns)) * SizeOf(dtype);
}

int Manifest::version() const {
  int version = base.empty() ? 1 : 2;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.stack) return 4;
    if (tensor.has_columns()) version = 3;
    if (tensor.dimension > 0) version = std::max(version, 2);
  }
  return version;
}

void Manifest::Merge(Manifest part) {
  files.merge(part.files);
  for (auto& [name, tensor] : part.tensors) {
    // Even the first rank's may be out of order, if its slice's ranges are.
    std::vector<Piece> added = std::exchange(tensor.pieces, {});
    std::vector<Piece>& pieces = tensors.try_emplace(name, tensor).first->second.pieces;
    for (Piece& piece : added) {
      const auto place = std::ranges::upper_bound(pieces, piece.first_row, {}, &Piece::first_row);
      pieces.insert(place, std::move(piece));
    }
  }
}

absl::Status Manifest::CheckComplete() const {
  for (const auto& [name, file] : files) {
    if (!IsStorableName(name) || file.head_bytes > std::min(file.bytes, kMostHeadBytes)) {
      return Refusal("it cannot have the file ", name);
    }
  }
  TESSERA_RETURN_IF_ERROR(CheckCoverage(*this));
  for (const auto& [name, tensor] : tensors) {
    for (const Piece& piece : tensor.pieces) {
      const int64_t bytes = tensor.BytesOf(piece);
      const auto file = files.find(piece.file);
      if (file == files.end() || piece.offset + bytes > file->second.bytes ||
          piece.checksums.size() != CeilDiv(bytes, kBlockBytes) * kChecksumDigits) {
        return Refusal("a piece of ", name, " does not fit its file");
      }
    }
  }
  return absl::OkStatus();
}

// A line for each file and tensor. The text is built piece by piece, since it can be large.
std::string Manifest::Encode() const {
  std::string text =
      absl::StrCat("{\"format\": \"", kFormatName, "\", \"version\": ", version(),
                   ",\n\"notes\": ", DumpJson(notes, 1),
                   base.empty() ? "" : ",\n\"base\": " + DumpJson(base, 1), ",\n\"files\": {");
  const auto add_line = [&](const std::string& key, const nlohmann::json& value) {
    const char* separator = text.back() == '{' ? "\n " : ",\n ";
    absl::StrAppend(&text, separator, DumpJson(key), ": ", DumpJson(value));
  };
  for (const auto& [name, file] : files) {
    add_line(name, {{"bytes", file.bytes},
                    {"head_bytes", file.head_bytes},
                    {"head_checksum", file.head_checksum}});
  }
  text += "},\n\"tensors\": {";
  for (const auto& [name, tensor] : tensors) {
    auto pieces = nlohmann::json::array();
    for (const Piece& piece : tensor.pieces) pieces.push_back(EncodePiece(piece));
    const auto extents = tensor.shape.extents();
    nlohmann::json entry = {{"dtype", NameOf(tensor.dtype)},
                            {"shape", std::vector(extents.begin(), extents.end())},
                            {"pieces", std::move(pieces)}};
    if (tensor.dimension > 0) entry["dimension"] = tensor.dimension;
    if (const Parameter::Stack& stack = tensor.stack) {
      entry["stack"] = {stack.count, stack.prefix, stack.suffix};
    }
    add_line(name, entry);
  }
  text += "}";
  return text + TrailerFor(text);
}

absl::StatusOr<Manifest> Manifest::Decode(const std::string& text, const std::string& source) {
  const auto damaged = [&](const std::string& how) {
    return absl::DataLossError(absl::StrCat(source, " is damaged: ", how));
  };
  const size_t body = text.size() - std::min(text.size(), TrailerFor("").size());
  if (text.substr(body) != TrailerFor(std::string_view(text).substr(0, body))) {
    return damaged("it does not match its checksum");
  }
  // It has a piece for each tensor and rank, and every checkpoint that was saved must open.
  const auto root = ParseJsonObject(text, "it", /*most_items=*/INT64_MAX);
  if (!root.ok()) return damaged(std::string(root.status().message()));
  try {
    if (root->at("format") != kFormatName) return damaged("it is of another format");
    if (const int64_t version = ReadCount(root->at("version"));
        version < 1 || version > kNewestVersion) {
      return Refusal(source, " has format version ", version,
                     ", and this Tessera reads versions 1 to ", kNewestVersion,
                     "; use a newer one");
    }
    return ReadManifest(*root);
  } catch (const std::exception& error) {
    return damaged(error.what());
  }
}

}  // namespace tessera
