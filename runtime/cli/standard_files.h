// The process's standard output, and what happens when it cannot be written.
#pragma once

#include <string>

namespace tessera {

// Call it before any file is opened. It keeps other files from taking the numbers of standard files
// that are closed, and makes a write beyond `ulimit -f` fail instead of killing the process.
void PrepareStandardFiles();

// Writes to standard output, unbuffered.
void Print(const std::string& text);

// The errno of the first `Print` that failed, or 0.
int PrintErrno();

}  // namespace tessera
