#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

namespace tessera::emulator {

// `kernel` runs one thread. `arguments` are the bytes of the values that it passes, which it owns.
cudaError_t LaunchGrid(const cudaLaunchConfig_t& config, std::function<void()> kernel,
                       std::initializer_list<std::span<std::byte>> arguments);

// Takes the place of `cudaLaunchKernelEx`, which would forget the kernel's type.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                           Arguments&&... arguments) {
  static_assert((std::is_trivially_copy_constructible_v<Parameters> && ...),
                "a kernel's arguments are copied as bytes");
  const auto values =
      std::make_shared<std::tuple<Parameters...>>(std::forward<Arguments>(arguments)...);
  return std::apply(
      [&](Parameters&... value) {
        return LaunchGrid(*config, [kernel, values] { std::apply(kernel, *values); },
                          {std::as_writable_bytes(std::span(
                              &value, alignof(Parameters) >= alignof(void*) ? 1 : 0))...});
      },
      *values);
}

}  // namespace tessera::emulator
