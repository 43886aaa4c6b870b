#include "tessera/runtime/train/metrics.h"

#include <array>
#include <charconv>
#include <cmath>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "tessera/tensor/arithmetic.h"

namespace tessera {

std::string StepMetrics::ToJson() const {
  const auto number = [](double value) { return std::isfinite(value) ? RoundTrip(value) : "null"; };
  return absl::StrCat("{\"step\": ", step, ", \"loss\": ", number(loss),
                      ", \"grad_norm\": ", number(grad_norm), ", \"lr\": ", number(lr),
                      ", \"step_s\": ", number(step_s),
                      ", \"tokens_per_s\": ", number(tokens_per_s),
                      ", \"peak_bytes\": ", peak_bytes, ", \"reserved_bytes\": ", reserved_bytes,
                      ", \"max_rss_bytes\": ", max_rss_bytes, skipped ? ", \"skipped\": true" : "",
                      eval_loss ? ", \"eval_loss\": " + number(*eval_loss) : "", "}\n");
}

std::string RoundTrip(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

int64_t MaxRssBytes() {
  // getrusage would also count what the process was before it started this program.
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) break;
  }
  return kibibytes * kKiB;
}

}  // namespace tessera
