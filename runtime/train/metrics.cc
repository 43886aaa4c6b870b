#include "tessera/runtime/train/metrics.h"

#include <array>
#include <charconv>
#include <cmath>
#include <fstream>
#include <limits>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/json.h"

namespace tessera {

// nlohmann/json would space the line and write its numbers differently, and scripts match both.
std::string StepMetrics::ToJson() const {
  std::set<std::string> names;
  std::vector<std::string> fields;
  const auto add = [&](const std::string& name, const std::string& value) {
    if (names.insert(name).second) fields.push_back(absl::StrCat(DumpJson(name), ": ", value));
  };
  const auto number = [](double value) { return std::isfinite(value) ? RoundTrip(value) : "null"; };
  const auto add_own = [&](std::string name, double value) {
    while (names.contains(name)) name.insert(0, "model_");
    add(name, number(value));
  };

  add("step", absl::StrCat(step));
  if (step > 0) {
    add("loss", number(loss));
    add("grad_norm", number(grad_norm));
    add("lr", number(lr));
    add("step_s", number(step_s));
    add("tokens_per_s", number(tokens_per_s));
    add("peak_bytes", absl::StrCat(peak_bytes));
    add("reserved_bytes", absl::StrCat(reserved_bytes));
    add("max_rss_bytes", absl::StrCat(max_rss_bytes));
  }
  if (skipped) add("skipped", "true");
  for (const auto& [name, value] : evaluation) add_own("eval_" + name, value);
  for (const auto& [name, value] : own) add_own(name, value);
  for (const auto& [name, value] : later) {
    // The shortest form of a count may be 1e+05.
    const bool is_count = std::abs(value) < 0x1p53 && value == std::trunc(value);
    add(name, is_count ? absl::StrCat(static_cast<int64_t>(value)) : number(value));
  }
  return absl::StrCat("{", absl::StrJoin(fields, ", "), "}\n");
}

StepMetrics StepMetrics::FromJson(nlohmann::json fields) {
  const auto take = [&]<typename T>(const char* name, T otherwise) {
    const nlohmann::json value = fields[name];
    fields.erase(name);
    return value.is_number() ? value.get<T>() : otherwise;
  };
  constexpr auto kNan = std::numeric_limits<double>::quiet_NaN();
  StepMetrics metrics{.step = take("step", int64_t{0}),
                      .loss = take("loss", kNan),
                      .grad_norm = take("grad_norm", kNan),
                      .lr = take("lr", kNan),
                      .step_s = take("step_s", kNan),
                      .tokens_per_s = take("tokens_per_s", kNan),
                      .peak_bytes = take("peak_bytes", int64_t{0}),
                      .reserved_bytes = take("reserved_bytes", int64_t{0}),
                      .max_rss_bytes = take("max_rss_bytes", int64_t{0})};
  for (const auto& item : fields.items()) {
    if (item.key() == "skipped" && item.value() == true) {
      metrics.skipped = true;
    } else if (item.value().is_number_integer()) {
      metrics.later[item.key()] = item.value();
    } else {
      metrics.own[item.key()] = item.value().is_number() ? item.value().get<double>() : kNan;
    }
  }
  return metrics;
}

std::string RoundTrip(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

int64_t ReadKibibytes(const char* path, const char* key) {
  std::ifstream file(path);
  int64_t kibibytes = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> kibibytes) break;
  }
  return kibibytes * kKiB;
}

// getrusage would also count what the process was before it started this program.
int64_t MaxRssBytes() { return ReadKibibytes("/proc/self/status", "VmHWM:"); }

}  // namespace tessera
