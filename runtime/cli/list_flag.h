#pragma once

#include "tessera/runtime/flag.h"

namespace tessera {

// Flags with any number of values, which commas may separate too. `target` starts empty, and
// outlives the flag. The numbers are not negative.
Flag NamesFlag(std::string name, std::string help, std::vector<std::string>& target);
Flag NumbersFlag(std::string name, std::string help, std::vector<double>& target);

}  // namespace tessera
