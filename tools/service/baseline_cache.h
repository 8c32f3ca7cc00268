#pragma once
// Times a candidate, reusing the reference's cached time if it is still valid.

#include "harness/protocol/job.h"
#include "tools/service/check_data.h"
#include "tools/service/store.h"

namespace kg::service {

/// `run_job` returns the row of a job's only kernel. `scope` is the part of the cache key that `job` lacks: everything
/// else that affects the reference's time, and the caller, whose code could have distorted it.
[[nodiscard]] TimedCase time_with_cache(Store& store, const std::string& scope, const Job& job,
                                        const std::function<Row(const Job&)>& run_job);

}  // namespace kg::service
