#pragma once

namespace tessera {

// The width of the terminal that shows this process's standard output, or 0 if that goes to a file,
// a pipe or a terminal that cannot move its cursor.
int TerminalColumns();

}  // namespace tessera
