// The notes in a run's checkpoints, by which a resumed job knows that it is the same run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tessera/runtime/flag.h"
#include "tessera/runtime/task.h"

namespace tessera {

using RunRecord = std::map<std::string, std::string>;

// "flag/<name>" has a flag's value. "input/<role>" has a fingerprint, a space, and the path. Of
// large files the fingerprint takes the size and samples, so that its cost has a bound.
// "data/<number>" has the same for each file of `OpenTokens`, and "eval_data" one fingerprint of
// all of that. `saved` is the record of the run that is resumed, if any; it matters if the task
// `HasAlternatives`.
absl::StatusOr<RunRecord> DescribeRun(const Task& task, const std::vector<Flag>& flags,
                                      const RunRecord& saved);
// The record's values of those `flags` that it has, as a config file.
std::string FlagsAsToml(const RunRecord& record, std::vector<Flag> flags);
// Whether any input is there `instead_of` another.
bool HasAlternatives(const Task& task);

// Refuses, by name, an input that has changed and a flag that must not.
absl::Status CheckSameRun(const RunRecord& saved, const RunRecord& now,
                          const std::vector<Flag>& flags);

// The same for only those of the task's inputs that have an `identity`, such as a model's config.
absl::Status CheckSameIdentities(const RunRecord& saved, const Task& task);

bool EvalDataHasChanged(const RunRecord& saved, const RunRecord& now);

// "--lr 0.001 -> 0.0005, ...".
std::string ChangedFlags(const RunRecord& saved, const std::vector<Flag>& flags);

// The names of the files that differ, or that only one side has: "tokenizer.json, ...".
std::string ChangedFiles(const std::map<std::string, std::string>& saved,
                         const std::map<std::string, std::string>& now);

}  // namespace tessera
