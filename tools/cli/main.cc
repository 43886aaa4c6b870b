#include "tessera/runtime/application.h"
#include "tessera/tools/cli/language_task.h"

int main(int argc, char** argv) {
  tessera::LanguageFlags flags;
  return tessera::Main(argc, argv,
                       {.flags = flags.List(),
                        .open = [&](auto purpose) { return OpenLanguageTask(flags, purpose); },
                        .reopen =
                            [&](const auto& request) {
                              return OpenLanguageTask(flags, tessera::Purpose::kTrain, request);
                            }});
}
