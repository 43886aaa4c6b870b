tessera_objects(runtime
  loss_totals.cc sharding.cc
  sharding/assignment.cc sharding/engine.cc sharding/gradients.cc sharding/group.cc
  sharding/layout.cc sharding/reducer.cc sharding/scheduler.cc sharding/weights.cc
  optim/adamw.cc optim/optimizer.cc optim/sgd.cc optim/step_result.cc
  data/batch_loader.cc data/sample_order.cc data/text_data.cc
  train/evaluation.cc train/metrics.cc train/pass_runner.cc train/progress.cc train/run_folder.cc
  train/terminal.cc train/trainer.cc)
target_link_libraries(tessera_runtime PRIVATE absl::cleanup)
tessera_include(tessera_core runtime)
