#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

namespace tessera::emulator {

// `kernel` runs one thread.
cudaError_t LaunchGrid(const cudaLaunchConfig_t& config, std::function<void()> kernel);

void* AddressInKernel(const void* address);

// Only a parameter that is a pointer is translated. In a struct there is no telling a pointer from
// two numbers, or from a float and stale padding, that happen to spell an address.
template <typename Parameter>
Parameter AsKernelSeesIt(const Parameter& argument) {
  static_assert(std::is_trivially_copy_constructible_v<Parameter>,
                "a kernel's arguments are copied as bytes");
  if constexpr (std::is_pointer_v<Parameter>) {
    return static_cast<Parameter>(AddressInKernel(argument));
  } else {
    return argument;
  }
}

// Takes the place of `cudaLaunchKernelEx`, which would forget the kernel's type.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                           Arguments&&... arguments) {
  const std::tuple<Parameters...> values(
      AsKernelSeesIt<Parameters>(std::forward<Arguments>(arguments))...);
  return LaunchGrid(*config, [kernel, values] { std::apply(kernel, values); });
}

}  // namespace tessera::emulator
