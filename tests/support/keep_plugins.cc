// Goes into every program of a sanitized build. Open MPI unloads its plugins before the leak check,
// which could then not tell their leaks from ours.
#include <dlfcn.h>

extern "C" int dlclose(void* /*handle*/) noexcept { return 0; }
