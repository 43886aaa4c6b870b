// A libcuda.so.1 with no GPU behind it. It accepts any compiled code, and fails at all else.
#include <string_view>

namespace {

constexpr int kStubLibrary = 34;  // CUDA_ERROR_STUB_LIBRARY.

int Answer(std::string_view function, void** first_argument) {
  for (const char* loads : {"cuLibraryLoad", "cuLibraryGetKernel", "cuLibraryGetModule",
                            "cuModuleLoad", "cuModuleGetFunction", "cuKernelGetFunction"}) {
    if (!function.starts_with(loads)) continue;
    static int object = 0;
    *first_argument = &object;
    return 0;
  }
  for (const char* about_code : {"cuLibrary", "cuKernel", "cuModule", "cuFunc"}) {
    if (function.starts_with(about_code)) return 0;
  }
  return kStubLibrary;
}

}  // namespace

#define TESSERA_DRIVER_FUNCTION(name) \
  extern "C" int name(void** first_argument) { return Answer(#name, first_argument); }
#include "driver_functions.inc"
