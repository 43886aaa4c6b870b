#include "tessera/runtime/profile/memory_json.h"

#include "absl/strings/str_replace.h"

namespace tessera {

std::string KeyOf(MemoryCategory category) {
  if (category == MemoryCategory::kWholeGradient) return "whole_gradients";  // Scripts read it.
  return absl::StrReplaceAll(NameOf(category), {{" ", "_"}});
}

nlohmann::json ToJson(const MemorySnapshot& snapshot) {
  constexpr size_t kHoldersListed = 10;
  nlohmann::json value = {{"bytes", snapshot.bytes()}, {"largest", nlohmann::json::array()}};
  for (int i = 0; i < kMemoryCategories; ++i) {
    const auto category = static_cast<MemoryCategory>(i);
    value["categories"][KeyOf(category)] = snapshot.bytes(category);
  }
  for (const LiveBlock& holder : snapshot.LargestHolders(kHoldersListed)) {
    value["largest"].push_back({{"bytes", holder.bytes},
                                {"category", KeyOf(holder.tag.category)},
                                {"owner", holder.tag.owner ? *holder.tag.owner : ""}});
  }
  return value;
}

nlohmann::json ToJson(const MemoryProfile& profile) {
  nlohmann::json value = {{"peak", ToJson(profile.peak)}, {"peak_place", profile.peak_place}};
  for (const auto& [operation, name] : profile.phases) value["phases"].push_back({operation, name});
  for (const auto& [operation, bytes] : profile.samples) {
    std::vector<int64_t> row = {operation};
    row.insert(row.end(), bytes.begin(), bytes.end());
    value["samples"].push_back(row);
  }
  return value;
}

}  // namespace tessera
