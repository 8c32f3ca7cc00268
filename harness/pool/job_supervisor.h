#pragma once
// Attributes a worker's crashes and timeouts to kernels, and resends a job until every kernel has a row.

#include "harness/pool/worker_process.h"

namespace kg {

/// `process_exit` is set if the driver created `row` because a process terminated.
using RowSink = std::function<void(Row row, const std::optional<ProcessExit>& process_exit)>;

/// Passes `sink` one row for each kernel of `job`, as they finish. After `timeout` seconds without an event, the code
/// that is running counts as timed out. Throws UsageError if the worker rejects the suites or the device.
void run_job_with_retries(WorkerProcess& process, const Job& job, double timeout, const RowSink& sink);

}  // namespace kg
