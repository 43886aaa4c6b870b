#pragma once

#include <iosfwd>
#include <memory>
#include <utility>

#include "tessera/tensor/tensor.h"

namespace tessera {

class Node;
class Variable;

namespace internal {

// Accumulates a leaf's gradient, in fp32 whatever the leaf's dtype.
class GradientSink {
 public:
  virtual ~GradientSink() = default;

  // The destination of one write, which the caller must make. The first overwrites, and later ones
  // accumulate.
  virtual Destination Open() = 0;

  // An op that computes the gradient during forward writes it into a buffer from `NewDraft`, and
  // offers that to `Adopt` in backward. If the sink is still empty, it takes it without a copy.
  virtual Tensor NewDraft() = 0;
  virtual bool Adopt(const Tensor& draft) = 0;
};

// How many rows of zeros follow a matrix in its storage, as padding for GEMMs. A gradient buffer
// from `NewDraft` has room for as many.
int64_t ZeroRowsOf(const Variable& variable);
Variable WithZeroRows(Variable variable, int64_t rows);

}  // namespace internal

// Where a variable's gradient goes: to an output of the node that made it, to a sink, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
  std::shared_ptr<internal::GradientSink> sink;

  explicit operator bool() const { return node != nullptr || sink != nullptr; }
};

// A tensor and its place in the graph. Strong references run one way: from a variable to its node,
// and from there to earlier nodes and saved tensors. So dropping a variable frees its graph.
class Variable {
 public:
  Variable() = default;
  Variable(Tensor tensor, Edge edge = {})  // NOLINT(google-explicit-constructor)
      : tensor_(std::move(tensor)), edge_(std::move(edge)) {}

  // A variable that accumulates its own gradient.
  static Variable Leaf(Tensor tensor);
  // A leaf's accumulated gradient; undefined if none has arrived.
  Tensor gradient() const;

  explicit operator bool() const { return static_cast<bool>(tensor_); }
  bool requires_gradient() const { return static_cast<bool>(edge_); }
  Variable Detach() const { return internal::WithZeroRows(tensor_, zero_rows_); }

  const Tensor& tensor() const { return tensor_; }
  const Shape& shape() const { return tensor_.shape(); }
  DType dtype() const { return tensor_.dtype(); }
  Device& device() const { return tensor_.device(); }
  const Edge& edge() const { return edge_; }

 private:
  friend int64_t internal::ZeroRowsOf(const Variable& variable);
  friend Variable internal::WithZeroRows(Variable variable, int64_t rows);

  Tensor tensor_;
  Edge edge_;
  int64_t zero_rows_ = 0;
};

// Prints the tensor, which waits for the device.
std::ostream& operator<<(std::ostream& out, const Variable& variable);

// Whether ops on this thread build a graph.
bool GradientsEnabled();

// Turns that on or off while it lives.
class GradientMode {
 public:
  explicit GradientMode(bool enabled);
  ~GradientMode();
  GradientMode(const GradientMode&) = delete;
  GradientMode& operator=(const GradientMode&) = delete;

 private:
  bool outer_;
};

class NoGrad : public GradientMode {
 public:
  NoGrad() : GradientMode(false) {}
};

}  // namespace tessera
