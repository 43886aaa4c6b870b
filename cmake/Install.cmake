include(CMakePackageConfigHelpers)

# These headers are a promise: a program that is written against them keeps working.
set(public_headers
  tessera.h version.h
  tensor/arithmetic.h tensor/cuda/kernel.cuh tensor/device.h tensor/dtype.h tensor/error.h
  tensor/in_flight.h tensor/kernel.h tensor/launch.h tensor/leak_check.h tensor/memory.h
  tensor/name_scope.h tensor/number.h tensor/observer.h tensor/parallel.h tensor/shape.h
  tensor/status.h tensor/step_decision.h tensor/storage.h tensor/stream.h tensor/stream_checker.h
  tensor/tensor.h tensor/transfer.h
  collectives/communicator.h collectives/mesh.h collectives/placement.h collectives/world.h
  autograd/parallel/plan.h autograd/parallel/slice.h runtime/parallel.h
  autograd/call.h autograd/fused.h autograd/lora.h
  autograd/moe/balancing_loss.h autograd/moe/experts.h autograd/moe/sparse_mlp.h
  autograd/gradient_check.h autograd/hooks.h autograd/init.h autograd/loss.h autograd/model.h
  autograd/module.h autograd/node.h autograd/parameter.h autograd/random_scope.h autograd/saved.h
  autograd/variable.h
  autograd/layers/embedding.h autograd/layers/linear.h autograd/layers/norm.h
  autograd/layers/output_head.h autograd/layers/convolution.h autograd/ops/convolution.h
  autograd/ops/activation.h autograd/ops/attention.h autograd/ops/compare.h autograd/ops/create.h
  autograd/ops/cross_entropy.h autograd/ops/dropout.h autograd/ops/elementwise.h
  autograd/ops/embedding.h autograd/ops/indexing.h autograd/ops/linear.h autograd/ops/losses.h
  autograd/ops/matmul.h autograd/ops/norm.h autograd/ops/reduce.h autograd/ops/rope.h
  autograd/ops/rope_frequencies.h autograd/ops/unary.h autograd/ops/view.h
  models/language_model.h models/open_model.h models/parallel_plans.h
  runtime/all_gather.h runtime/application.h runtime/checkpoint.h runtime/flag.h runtime/sharding.h
  runtime/sharding/options.h runtime/state.h runtime/task.h runtime/train/schedule.h
  runtime/data/batch_loader.h runtime/data/data_source.h runtime/data/sample_order.h
  runtime/data/token_data.h
  runtime/optim/adamw.h runtime/optim/matrix_rule.h runtime/optim/muon.h runtime/optim/optimizer.h
  runtime/optim/rule.h runtime/optim/sgd.h runtime/optim/step_result.h)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tessera/${folder})
endforeach()

# The command finds MPI and the other libraries where the build did.
set_target_properties(tessera_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tessera_command)

# The script and its package become a Python zip application: one file, which runs wherever it is copied.
set(stage ${PROJECT_BINARY_DIR}/prepare_tokens)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tools tools/tessera_prepare/*.py)
foreach(module IN LISTS modules)
  configure_file(tools/${module} ${stage}/${module} COPYONLY)
endforeach()
configure_file(tools/prepare_tokens.py ${stage}/__main__.py COPYONLY)
file(WRITE ${stage}/shebang "#!/usr/bin/env python3\n")
execute_process(COMMAND ${CMAKE_COMMAND} -E tar cf code.zip --format=zip __main__.py ${modules}
  WORKING_DIRECTORY ${stage} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_COMMAND} -E cat shebang code.zip
  OUTPUT_FILE ${stage}/tessera-prepare-tokens WORKING_DIRECTORY ${stage} COMMAND_ERROR_IS_FATAL ANY)
install(PROGRAMS ${stage}/tessera-prepare-tokens TYPE BIN)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Tessera)
install(TARGETS tessera tessera_headers EXPORT Tessera)
install(EXPORT Tessera NAMESPACE tessera:: FILE TesseraTargets.cmake DESTINATION ${package})
configure_file(cmake/TesseraConfig.cmake.in package/TesseraConfig.cmake @ONLY)
write_basic_package_version_file(package/TesseraConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package})
install(FILES cmake/TesseraDependencies.cmake cmake/TesseraKernels.cmake DESTINATION ${package})
