#pragma once
// The labels that a worker has and a job requires, and how they match. docs/long-runs.md lists the labels.

#include "harness/protocol/messages.h"

#include <expected>
#include <set>

namespace kg {

/// Each label is normalized by `normalize_label`.
using Labels = std::set<std::string>;

/// Converts to lower case, with one `_` for each run of non-alphanumeric characters: "NVIDIA H100" is `nvidia_h100`.
[[nodiscard]] std::string normalize_label(std::string_view text);

/// The device's type, model, capabilities and supported dtypes, and the worker's runtimes.
[[nodiscard]] Labels compute_worker_labels(const WorkerIdentity& identity, const Json& environment);

/// The capabilities that the job's kernels and its baseline declare. `device` is "auto", "cpu", "cuda" or "cuda:N".
/// Kernels for another device or dtype are ignored, since they will not run.
[[nodiscard]] Labels compute_required_labels(const Job& job, const OpInfo& op, std::string_view device);

/// Whether every worker with the label `available` also has `required`: `h100` implies `sm_80` and `bfloat16`.
[[nodiscard]] bool implies_label(std::string_view available, std::string_view required);

/// The labels of `required` that no label of `available` implies.
[[nodiscard]] Labels find_missing_labels(const Labels& available, const Labels& required);

/// Succeeds if one of `candidates` has all of `required`. The error calls a candidate `noun`, as in "no node has the
/// label 'h200'".
[[nodiscard]] std::expected<void, std::string> check_label_match(const std::vector<Labels>& candidates,
                                                                 const Labels& required, std::string_view noun);

}  // namespace kg
