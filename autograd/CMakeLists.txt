tessera_objects(autograd
  engine.cc gradient_check.cc init.cc module.cc node.cc parameter.cc random_scope.cc saved.cc
  trace.cc variable.cc
  ops/activation.cc ops/attention.cc ops/cross_entropy.cc ops/dropout.cc ops/elementwise.cc
  ops/embedding.cc ops/linear.cc ops/norm.cc ops/rope.cc ops/view.cc)
tessera_include(tessera_core autograd)
