#pragma once

#include "tessera/models/open_model.h"
#include "tessera/tools/cli/language_task.h"

namespace tessera {

// Gives the task its data and the inputs that stand for it, and fills in the flags' defaults.
absl::Status OpenLanguageData(LanguageFlags& flags, const ModelSource& source, Purpose purpose,
                              Task& task);

}  // namespace tessera
