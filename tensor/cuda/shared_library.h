// NVIDIA's libraries are loaded on first use: a run on the CPU must neither pay for them nor need
// them.
#pragma once

#include <string>

namespace tessera::cuda {

// Stays loaded until the process ends. Any thread may use it.
class SharedLibrary {
 public:
  // Looks where the dynamic linker does, and then in `folder`. Throws if it is in neither.
  SharedLibrary(std::string soname, const std::string& folder);

  // Throws if the library has no such function.
  void* Find(const char* function) const;
  void* handle() const { return handle_; }

 private:
  std::string soname_;
  void* handle_;
};

template <typename Result, typename... Parameters>
Result CallAddress(void* function, Parameters... arguments) {
  return reinterpret_cast<Result (*)(Parameters...)>(function)(arguments...);
}

}  // namespace tessera::cuda

// The body of a function that forwards all its parameters to the function of the same name in
// `library`.
#define TESSERA_FORWARD(library, Result, ...)           \
  static void* const target = (library).Find(__func__); \
  return ::tessera::cuda::CallAddress<Result>(target __VA_OPT__(, ) __VA_ARGS__)
