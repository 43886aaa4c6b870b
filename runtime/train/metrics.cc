#include "tessera/runtime/train/metrics.h"

#include <array>
#include <charconv>
#include <cmath>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/json.h"

namespace tessera {

std::string StepMetrics::ToJson() const {
  const auto number = [](double value) { return std::isfinite(value) ? RoundTrip(value) : "null"; };
  std::string line =
      absl::StrCat("{\"step\": ", step, ", \"loss\": ", number(loss),
                   ", \"grad_norm\": ", number(grad_norm), ", \"lr\": ", number(lr),
                   ", \"step_s\": ", number(step_s), ", \"tokens_per_s\": ", number(tokens_per_s),
                   ", \"peak_bytes\": ", peak_bytes, ", \"reserved_bytes\": ", reserved_bytes,
                   ", \"max_rss_bytes\": ", max_rss_bytes, skipped ? ", \"skipped\": true" : "");
  const auto add = [&](const std::string& name, double value) {
    // A metric of the model's never hides one of ours.
    const std::string key = DumpJson(name) + ":";
    absl::StrAppend(&line, ", ",
                    absl::StrContains(line, key) ? DumpJson("model_" + name) + ":" : key, " ",
                    number(value));
  };
  for (const auto& [name, value] : evaluation) add("eval_" + name, value);
  for (const auto& [name, value] : own) add(name, value);
  return line + "}\n";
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
