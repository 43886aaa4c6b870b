#pragma once

#include <functional>
#include <type_traits>

#include "tessera/autograd/module.h"

namespace tessera::modules {

// Calls a method other than `Forward` as a layer's own call would: its hooks fire, so its
// parameters are all-gathered and their gradients reduced, and it is recomputed if the module is.
// This is FSDP2's `register_fsdp_forward_method`:
//
//   const Variable features = modules::Call(model, &Clip::EncodeImage, image);
//
// `method` may also be any function that takes the module first and captures nothing.
template <typename Derived, typename Method, typename... Arguments>
auto Call(Derived& module, Method method, const Arguments&... arguments) {
  static_assert(
      std::is_member_pointer_v<Method> || std::is_pointer_v<Method> || std::is_empty_v<Method>,
      "backward may run the method again, so pass what it captures as arguments");
  internal::ModuleCall call(module);
  call.Begin();
  if (call.recomputes()) {
    call.RecomputeWith(
        [&module, method, arguments...] { std::invoke(method, module, arguments...); },
        arguments...);
  }
  if constexpr (std::is_void_v<std::invoke_result_t<Method, Derived&, const Arguments&...>>) {
    std::invoke(method, module, arguments...);
    call.End();
  } else {
    auto result = std::invoke(method, module, arguments...);
    call.End();
    return result;
  }
}

}  // namespace tessera::modules
