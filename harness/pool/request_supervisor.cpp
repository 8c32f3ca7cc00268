#include "harness/pool/request_supervisor.h"

namespace kg {

void await_process_exit(WorkerProcess& process, double timeout) {
  if (!std::holds_alternative<ExitEvent>(process.receive_event(timeout))) process.kill_host();
}

RequestOutcome supervise_request(WorkerProcess& process, RequestTimeouts timeouts,
                                 const std::function<void(Row)>& on_row) {
  RequestOutcome outcome;
  for (bool is_first_event = true;; is_first_event = false) {
    const bool is_in_user_code = outcome.last_step || outcome.last_stage.stage != Stage::harness;
    WorkerEvent event = process.receive_event(is_in_user_code ? timeouts.user_code_seconds : timeouts.harness_seconds);
    if (auto* stage = std::get_if<StageEvent>(&event)) {
      outcome.last_stage = std::move(*stage);
    } else if (auto* progress = std::get_if<ProgressEvent>(&event)) {
      outcome.last_step = std::move(progress->step);
    } else if (auto* row = std::get_if<RowEvent>(&event)) {
      if (on_row) on_row(std::move(row->row));
    } else if (auto* call_reply = std::get_if<CallReply>(&event)) {
      outcome.result = std::move(call_reply->result);
      return outcome;
    } else if (const auto* job_reply = std::get_if<JobReply>(&event)) {
      if (job_reply->is_retiring) {
        await_process_exit(process, min_harness_timeout);
        outcome.status = RequestOutcome::Status::retired;
      }
      return outcome;
    } else if (auto* error = std::get_if<ErrorEvent>(&event)) {
      outcome.status = RequestOutcome::Status::rejected;
      outcome.error_message = std::move(error->message);
      outcome.is_usage_error = error->is_usage_error;
      outcome.process_exit = std::move(error->process_exit);
      return outcome;
    } else if (auto* exit_event = std::get_if<ExitEvent>(&event)) {
      // If the child terminated before it read the request, the next child would answer it in addition to the retry.
      if (is_first_event) process.kill_host();
      outcome.status = RequestOutcome::Status::terminated;
      outcome.process_exit = std::move(exit_event->process_exit);
      outcome.output_tail = process.get_output_tail();
      return outcome;
    }
  }
}

}  // namespace kg
