#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tessera/runtime/profile/memory_json.h"
#include "tessera/runtime/report/chart.h"
#include "tessera/runtime/report/sections.h"

namespace tessera::report {
namespace {

using enum MemoryCategory;
// From the bottom up: what stays through the step comes first.
constexpr std::array kStackOrder = {kParameterShard, kOptimizerState,     kGradientShard,
                                    kActivation,     kGatheredParameters, kWholeGradient,
                                    kWorkspace};

const char* ColourOf(MemoryCategory category) { return Colour(static_cast<size_t>(category)); }

// The top of the lowest `layers` categories. A sample holds until the next.
std::vector<Point> Outline(const nlohmann::json& profile, size_t layers) {
  std::vector<Point> points;
  for (const nlohmann::json& sample : profile.at("samples")) {
    Point point{sample.at(0), 0};
    for (const MemoryCategory category : std::span(kStackOrder).first(layers)) {
      point.y += sample.at(1 + static_cast<size_t>(category)).get<double>();
    }
    if (!points.empty()) points.push_back({point.x, points.back().y});
    points.push_back(point);
  }
  return points;
}

std::string Holders(const nlohmann::json& snapshot) {
  const double total = std::max(1.0, snapshot.at("bytes").get<double>());
  const auto row = [&](MemoryCategory category, const std::string& name, int64_t bytes) {
    return absl::StrFormat(
        "<tr><td class=name>%s<td>%s<td class=bar><i style='background:%s;width:%.1f%%'></i>\n",
        Escape(name), FormatBytes(bytes), ColourOf(category),
        100 * static_cast<double>(bytes) / total);
  };
  std::string categories;
  std::string largest;
  for (const MemoryCategory category : kStackOrder) {
    const int64_t bytes = snapshot.at("categories").at(KeyOf(category));
    categories += row(category, NameOf(category), bytes);
  }
  for (const nlohmann::json& holder : snapshot.at("largest")) {
    for (const MemoryCategory category : kStackOrder) {
      if (holder.at("category") != KeyOf(category)) continue;
      const std::string owner = holder.at("owner");
      largest +=
          row(category, MemoryTag{category, owner.empty() ? nullptr : MakeName(owner)}.ToString(),
              holder.at("bytes"));
    }
  }
  return absl::StrCat("<div class=pair><table><tr><th class=name>By category<th><th>", categories,
                      "</table><table><tr><th class=name>Largest holders<th><th>", largest,
                      "</table></div>\n");
}

}  // namespace

std::string MemorySection(const nlohmann::json& memory) {
  const nlohmann::json& measured = memory.at("measured");
  const std::vector<Point> top = Outline(measured, kStackOrder.size());
  const auto planned =
      memory.contains("plan") ? Outline(memory["plan"], kStackOrder.size()) : std::vector<Point>();
  Axis x{0, 1};
  Axis y{0, 1};
  for (const auto* points : {&top, &planned}) {
    for (const Point point : *points)
      x.high = std::max(x.high, point.x), y.high = std::max(y.high, point.y);
  }
  y.unit = static_cast<double>(y.high >= 4 * kGiB ? kGiB : y.high >= 4 * kMiB ? kMiB : kKiB);
  y.label = [](double bytes) {
    return absl::StrReplaceAll(FormatBytes(std::llround(bytes)), {{".00 ", " "}, {".0 ", " "}});
  };

  Chart chart(1160, 300, x, y);
  std::string keys;
  for (size_t layer = 0; layer < kStackOrder.size(); ++layer) {
    chart.Band(Outline(measured, layer), Outline(measured, layer + 1),
               ColourOf(kStackOrder[layer]));
    keys += Key(ColourOf(kStackOrder[layer]), NameOf(kStackOrder[layer]));
  }
  if (!planned.empty()) chart.Line(planned, "currentColor", /*dashed=*/true);
  const nlohmann::json& phases = measured.at("phases");
  for (size_t i = 0; i < phases.size(); ++i) {
    const double until = i + 1 < phases.size() ? phases.at(i + 1).at(0).get<double>() : x.high;
    chart.Mark(phases.at(i).at(0), until, phases.at(i).at(1));
  }
  return absl::StrCat(
      "<h2>Memory through a step</h2>\n",
      chart.Svg(absl::StrCat("Rank 0, operation by operation",
                             planned.empty() ? "" : "; the dashed line is the plan")),
      "<p>", keys, "\n<h2>At the peak: ", FormatBytes(measured.at("peak").at("bytes")), " in ",
      Escape(measured.at("peak_place")), "</h2>\n", Holders(measured.at("peak")));
}

std::string OutOfMemorySection(const std::string& rank, const nlohmann::json& snapshot) {
  return absl::StrCat("<h2>Out of memory on rank ", Escape(rank), "</h2>\n<p>",
                      Escape(snapshot.at("message")), "\n", Holders(snapshot.at("memory")));
}

}  // namespace tessera::report
