// The built-in language models as an application, by the same route as a user's own.
#pragma once

#include "tessera/runtime/application.h"

namespace tessera {

struct LanguageFlags {
  std::string model;
  std::vector<std::string> data;
  std::vector<std::string> eval_data;
  std::optional<int64_t> seq_len;
  std::optional<double> dropout;
  std::vector<double> data_weights;
  std::optional<int64_t> document_end;
  std::optional<double> router_loss;

  // They point into this object.
  std::vector<Flag> List();
};

// Also fills in the flags' defaults.
absl::StatusOr<Task> OpenLanguageTask(LanguageFlags& flags, Purpose purpose,
                                      const Application::Request& request = {});

}  // namespace tessera
