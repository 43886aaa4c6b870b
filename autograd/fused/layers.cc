#include "tessera/autograd/fused/layers.h"

#include <algorithm>
#include <typeinfo>

#include "tessera/tensor/error.h"

namespace tessera::internal {

std::optional<ops::Projection> FusedLayers::Join(const std::vector<Linear*>& layers) {
  TESSERA_CHECK(!layers.empty() && std::ranges::count(layers, nullptr) == 0,
                "Project was given no layer, or a null one");
  const Linear& first = *layers.front();
  ops::Projection projection{.layout = first.layout_};
  if (layers.size() == 1 && !first.path().empty()) projection.name = first.path_;
  for (const Linear* layer : layers) {
    const bool is_plain = typeid(*layer) == typeid(Linear) && layer->adapter_ == nullptr &&
                          layer->hook_count() == 0 && !layer->recompute_;
    const bool stacks =
        layers.size() == 1 || (layer->outputs_first() && layer->inputs() == first.inputs() &&
                               std::ranges::count(layers, layer) == 1);
    if (!is_plain || !stacks) return std::nullopt;
    projection.weights.push_back(layer->weight());
    if (layer->bias()) projection.biases.push_back(layer->bias());
  }
  const auto are_alike = [&](const auto& parts) {
    return parts.size() == layers.size() && std::ranges::all_of(parts, [&](const Variable& part) {
             return part.dtype() == projection.dtype() &&
                    part.requires_gradient() == parts.front().requires_gradient();
           });
  };
  if (!are_alike(projection.weights)) return std::nullopt;
  if (!projection.biases.empty() && !are_alike(projection.biases)) return std::nullopt;
  return projection;
}

}  // namespace tessera::internal
