#include <cmath>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "tessera/runtime/report/chart.h"
#include "tessera/runtime/report/sections.h"

namespace tessera::report {
namespace {

struct Family {
  const char* prefix;  // Of an operation's name.
  const char* name;
  size_t colour;
};

constexpr std::array kFamilies = {Family{"Gemm", "GEMMs", 0},
                                  Family{"Attention", "attention", 1},
                                  Family{"all-gather", "all-gather", 5},
                                  Family{"reduce-scatter", "reduce-scatter", 2},
                                  Family{"all-", "other collectives", 3},
                                  Family{"uneven", "uneven all-to-all", 7},
                                  Family{"AdamW", "optimizer", 4},
                                  Family{"", "other kernels", 6}};

struct Bar {
  double begin = 0;  // In milliseconds.
  double end = 0;
  std::string name;
};

}  // namespace

std::string TimelineSection(const nlohmann::json& trace) {
  // One step is drawn: the second that was traced, which has a step before it.
  std::map<std::pair<int, int>, std::string> track_names;
  std::map<int64_t, std::map<std::pair<int, int>, std::vector<Bar>>> steps;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    const std::pair<int, int> track(event.at("pid"), event.value("tid", 0));
    if (event.at("name") == "thread_name") track_names[track] = event.at("args").at("name");
    if (event.at("ph") != "X") continue;
    const double begin = event.at("ts").get<double>() / 1000;
    steps[event.at("args").at("step")][track].push_back(
        {begin, begin + event.at("dur").get<double>() / 1000, event.at("name")});
  }
  if (steps.empty()) return "";
  const auto& [step, tracks] = *std::next(steps.begin(), steps.size() > 2 ? 1 : 0);
  double start = HUGE_VAL;
  double end = -HUGE_VAL;
  for (const auto& [track, bars] : tracks) {
    start = std::min(start, bars.front().begin);
    end = std::max(end, bars.back().end);
  }

  auto row = static_cast<double>(tracks.size());
  Chart chart(1160, 42 + 26 * static_cast<int>(tracks.size()),
              {0, end - start, 1, [](double ms) { return absl::StrFormat("%g ms", ms); }}, {0, row},
              140);
  for (const auto& [track, bars] : tracks) {
    chart.Label(--row + 0.5, absl::StrCat("rank ", track.first, " ", track_names[track]));
    double drawn_to = -HUGE_VAL;
    for (const Bar& bar : bars) {
      if ((bar.end - drawn_to) * chart.pixels_per_x() < 0.4) continue;  // It would not be seen.
      drawn_to = bar.end;
      const Family& family = *std::ranges::find_if(
          kFamilies, [&](const Family& each) { return bar.name.starts_with(each.prefix); });
      chart.Box({bar.begin - start, row + 0.1}, {bar.end - start, row + 0.9}, Colour(family.colour),
                absl::StrFormat("%s: %.3f ms", bar.name, bar.end - bar.begin));
    }
  }

  const nlohmann::json& summary = trace.at("otherData");
  std::string html =
      absl::StrCat("<h2>Streams</h2>\n",
                   chart.Svg(absl::StrFormat(
                       "Step %d%s; %.0f%% of rank 0's communication was not hidden behind compute",
                       step, summary.at("cut_short") == true ? ", as far as it was traced" : "",
                       100 * summary.at("exposed_communication").at(0).get<double>())),
                   "<p>");
  for (const Family& family : kFamilies) html += Key(Colour(family.colour), family.name);
  return html + "\n";
}

}  // namespace tessera::report
