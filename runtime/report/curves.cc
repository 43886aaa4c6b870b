#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tessera/runtime/report/chart.h"
#include "tessera/runtime/report/sections.h"
#include "tessera/runtime/train/metrics_file.h"
#include "tessera/runtime/train/progress.h"
#include "tessera/runtime/train/run_folder.h"
#include "tessera/tensor/memory.h"

namespace tessera::report {
namespace {

using Curves = std::map<std::string, std::vector<Point>>;  // By field.

constexpr size_t kMostFields = 256;  // Each gets a chart.

absl::StatusOr<Curves> ReadCurves(const std::filesystem::path& run) {
  const std::filesystem::path path = run / RunFolder::kMetrics;
  std::error_code missing;
  if (!std::filesystem::exists(path, missing) && !std::filesystem::exists(run / "lock", missing)) {
    return Refusal(run.string(), " is not a run's folder: it has no ", RunFolder::kMetrics);
  }
  Curves curves;
  std::vector<int64_t> damaged;  // The first few.
  const auto add = [&](const MetricsLine& line) {
    // A job may be writing the last line, or have been killed in it.
    if (line.step < 0 && line.has_newline && damaged.size() < 10) damaged.push_back(line.number);
    if (line.step < 0) return;
    for (const auto& item : line.fields.items()) {
      if (!item.value().is_number()) continue;
      if (curves.size() == kMostFields && !curves.contains(item.key())) continue;
      curves[item.key()].push_back({static_cast<double>(line.step), item.value()});
    }
  };
  TESSERA_RETURN_IF_ERROR(ForEachMetricsLine(path, add));
  if (damaged.empty()) return curves;
  if (curves.empty())
    return Refusal(path.string(), ", line ", damaged.front(), ", is damaged, and no line is sound");
  PrintWarning(absl::StrCat(path.string(), " is damaged at line ", absl::StrJoin(damaged, ", "),
                            damaged.size() == 10 ? ", ..." : "", "; the report leaves that out"));
  return curves;
}

// Keeps the lowest and the highest of each stretch, so that no spike is lost.
std::vector<Point> Thinned(const std::vector<Point>& points) {
  const size_t stretch = points.size() / 400 + 1;
  std::vector<Point> kept;
  for (size_t first = 0; first < points.size(); first += stretch) {
    const auto part = std::span(points).subspan(first, std::min(stretch, points.size() - first));
    const auto [low, high] = std::ranges::minmax_element(part, {}, &Point::y);
    kept.push_back(*std::min(low, high));
    if (low != high) kept.push_back(*std::max(low, high));
  }
  return kept;
}

// Skips the colours that are only lighter forms of their neighbours, as long as it can.
const char* ColourOfRun(size_t index) {
  constexpr std::array<size_t, 8> kOrder = {0, 2, 5, 4, 3, 1, 6, 7};
  return Colour(kOrder[index % kOrder.size()]);
}

std::string CurveChart(std::vector<Curves>& runs, const std::string& field,
                       const std::string& title) {
  Axis x{HUGE_VAL, -HUGE_VAL, 1,
         [](double step) { return step == std::floor(step) ? absl::StrFormat("%.0f", step) : ""; }};
  Axis y{field == "loss" ? HUGE_VAL : 0, -HUGE_VAL, 1, [](double value) {
           return value >= 1000 ? FormatCount(value) : absl::StrFormat("%.4g", value);
         }};
  bool evaluated = false;
  for (Curves& run : runs) {
    evaluated = evaluated || !run["eval_" + field].empty();
    for (const auto* points : {&run[field], &run["eval_" + field]}) {
      for (const Point point : *points) {
        x.low = std::min(x.low, point.x), x.high = std::max(x.high, point.x);
        y.low = std::min(y.low, point.y), y.high = std::max(y.high, point.y);
      }
    }
  }
  if (x.low > x.high) return "";
  Chart chart(380, 230, x, y, 48);
  for (size_t i = 0; i < runs.size(); ++i) {
    if (!runs[i][field].empty()) chart.Line(Thinned(runs[i][field]), ColourOfRun(i));
    chart.Dots(Thinned(runs[i]["eval_" + field]), ColourOfRun(i));
  }
  return chart.Svg(title + (evaluated ? " (dots: evaluation)" : ""));
}

std::string SummaryRow(const std::string& name, Curves& run, size_t index) {
  const auto last = [&](const char* field, const std::function<std::string(double)>& format) {
    return "<td>" + (run[field].empty() ? "" : format(run[field].back().y));
  };
  const auto number = [](double value) { return absl::StrFormat("%.4f", value); };
  const auto bytes = [](double value) { return FormatBytes(std::llround(value)); };
  std::vector<Point> rates = run["tokens_per_s"];
  std::ranges::sort(rates, {}, &Point::y);
  return absl::StrCat("<tr><td class=name>", Key(ColourOfRun(index), name),
                      last("step", [](double step) { return absl::StrFormat("%.0f", step); }),
                      last("loss", number), last("eval_loss", number), "<td>",
                      rates.empty() ? "" : FormatCount(rates[rates.size() / 2].y),
                      last("peak_bytes", bytes), last("reserved_bytes", bytes),
                      last("max_rss_bytes", bytes), "\n");
}

}  // namespace

absl::StatusOr<std::string> CurvesSection(const std::vector<std::string>& runs) {
  std::string html =
      "<table><tr><th class=name>Run<th>Steps<th>Last loss<th>Last eval loss<th>Median tokens/s"
      "<th>Peak<th>Reserved<th>Peak RSS\n";
  std::vector<Curves> curves;
  std::set<std::string> own;
  for (const std::string& run : runs) {
    TESSERA_ASSIGN_OR_RETURN(curves.emplace_back(), ReadCurves(run));
    html += SummaryRow(run, curves.back(), curves.size() - 1);
    for (const auto& [field, points] : curves.back()) {
      // Without padding or masks, every step has the same number of targets.
      const bool is_flat =
          field == "target_tokens" &&
          std::ranges::adjacent_find(points, std::not_equal_to(), &Point::y) == points.end();
      if (!field.starts_with("eval_") && !field.ends_with("_bytes") && !is_flat) own.insert(field);
    }
  }
  for (const char* field : {"step", "step_s", "lr", "loss", "grad_norm", "tokens_per_s"})
    own.erase(field);
  absl::StrAppend(&html, "</table>\n<div class=curves>", CurveChart(curves, "loss", "Loss"),
                  CurveChart(curves, "grad_norm", "Gradient norm"),
                  CurveChart(curves, "tokens_per_s", "Tokens per second"));
  for (const std::string& field : own) html += CurveChart(curves, field, field);
  return html + "</div>\n";
}

}  // namespace tessera::report
