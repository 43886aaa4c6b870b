#include "tessera/tensor/cuda/shared_library.h"

#include <dlfcn.h>

#include <utility>

#include "tessera/tensor/error.h"

namespace tessera::cuda {

SharedLibrary::SharedLibrary(std::string soname, const std::string& folder)
    : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const std::string first_reason = dlerror();
  handle_ = dlopen(absl::StrCat(folder, "/", soname_).c_str(), RTLD_LAZY | RTLD_LOCAL);
  TESSERA_CHECK(handle_ != nullptr, "cannot load ", soname_,
                "; add its folder to LD_LIBRARY_PATH (", first_reason, "; ", dlerror(), ")");
}

void* SharedLibrary::Find(const char* function) const {
  void* address = dlsym(handle_, function);
  TESSERA_CHECK(address != nullptr, soname_, " is too old: it has no ", function);
  return address;
}

}  // namespace tessera::cuda
