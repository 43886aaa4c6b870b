#pragma once

#include <set>
#include <string>
#include <vector>

#include "tessera/runtime/flag.h"
#include "tessera/tensor/status.h"

namespace tessera {

// Of at most 16 MiB.
absl::StatusOr<std::string> ReadConfigFile(const std::string& path);

// Sets flags from the text of the TOML file `path`, but not those that were `given` on the command
// line, nor those that a given one excludes. In a key, an underscore is a dash. The flags that it
// sets join `given`.
absl::Status ApplyConfig(const std::string& text, const std::string& path,
                         const std::vector<Flag>& flags, std::set<std::string>& given);

// Fails unless what `ToToml` makes of the flags can be read back.
absl::Status CheckStorable(std::vector<Flag> flags);

// One `name = value` line for each flag that is set.
std::string ToToml(const std::vector<Flag>& flags);

// Whether two values in TOML, either of which may be unset, are equal however they are spelled.
bool SameTomlValue(const std::string& a, const std::string& b);

// ` (did you mean --name?)` if some name is close to `unknown`; `prefix` goes before it.
std::string Suggest(const std::vector<std::string>& names, const std::string& unknown,
                    const char* prefix);
std::string SuggestFlag(const std::vector<Flag>& flags, const std::string& unknown,
                        const char* prefix);

}  // namespace tessera
