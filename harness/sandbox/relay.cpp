#include "harness/sandbox/relay.h"

#include "harness/pool/request_supervisor.h"
#include "harness/sandbox/sandbox_connection.h"

#include <deque>
#include <expected>
#include <iostream>

namespace kg {
namespace {

void send_to_driver(const WorkerEvent& event) { std::cout << encode_event(event) << std::flush; }

/// Waits for the reply to `request`, which was sent to a process that has run no submitted code.
template <typename Request>
std::expected<typename Request::Reply, ErrorEvent> receive_setup_reply(SandboxConnection& connection) {
  WorkerEvent event = connection.receive_event(sandbox_start_timeout);
  if (auto* reply = std::get_if<typename Request::Reply>(&event)) return std::move(*reply);
  if (auto* error = std::get_if<ErrorEvent>(&event)) return std::unexpected(std::move(*error));
  const auto* exit_event = std::get_if<ExitEvent>(&event);
  const ProcessExit process_exit =
      exit_event != nullptr ? exit_event->process_exit : make_stop_event("sent an unexpected event").process_exit;
  // Unlike an external kill, any other termination would recur, so the operator has to act on it.
  return std::unexpected(ErrorEvent{.message = "while it warmed up, a worker " + describe_process_exit(process_exit),
                                    .is_usage_error = !process_exit.is_external_kill(),
                                    .process_exit = process_exit});
}

class Relay {
 public:
  Relay(const SandboxSettings& settings, int fork_server) : settings_(&settings), fork_server_(fork_server) {}

  void handle_request(WorkerRequest request) {
    if (const auto* set_timeout = std::get_if<SetTimeoutRequest>(&request)) {
      timeout_ = set_timeout->seconds;
    } else if (auto* begin = std::get_if<BeginEvaluationRequest>(&request)) {
      stop_active_process();
      setup_call_ = std::move(begin->setup_call);
    } else if (std::holds_alternative<EndEvaluationRequest>(request)) {
      stop_active_process();
      setup_call_.reset();
      send_to_driver(EndEvaluationReply{});
      start_spares(settings_->spare_count);
    } else if (std::holds_alternative<PrepareRequest>(request)) {
      const auto prepared = wait_for_spare();
      send_to_driver(prepared ? WorkerEvent(*prepared) : WorkerEvent(prepared.error()));
      if (prepared) start_spares(settings_->spare_count);
    } else if (const auto activated = ensure_active_process(); !activated) {
      send_to_driver(activated.error());
    } else {
      forward_request(request);
    }
  }

 private:
  /// A process that is warming up, or is warm and unused.
  struct Spare {
    std::unique_ptr<SandboxConnection> connection;
    std::optional<PrepareReply> reply;
  };

  void start_spares(int target_count) {
    while (std::ssize(spares_) < target_count) {
      spares_.push_back({std::make_unique<SandboxConnection>(fork_server_, settings_->limits.output_bytes)});
      spares_.back().connection->send_request(PrepareRequest{});
    }
  }

  /// Waits until the oldest spare is warm. If it fails, it is removed.
  std::expected<PrepareReply, ErrorEvent> wait_for_spare() {
    start_spares(1);
    Spare& spare = spares_.front();
    if (spare.reply) return *spare.reply;
    auto result = receive_setup_reply<PrepareRequest>(*spare.connection);
    if (result) {
      spare.reply = *result;
    } else {
      spare.connection->stop_processes();
      spares_.pop_front();
    }
    return result;
  }

  /// Makes a spare the evaluation's process, unless it has one. Any spare may have been killed while it was unused, so
  /// this tries all of them and one new process.
  std::expected<void, ErrorEvent> ensure_active_process() {
    if (!setup_call_) return std::unexpected(ErrorEvent{"the sandbox was restarted during the evaluation"});
    if (active_) return {};
    ErrorEvent last_error;
    for (std::size_t attempt_count = spares_.size() + 1; attempt_count > 0; --attempt_count) {
      const auto result = wait_for_spare().and_then([&](const PrepareReply& /*reply*/) {
        active_ = std::move(spares_.front().connection);
        spares_.pop_front();
        active_->send_command(SandboxCommand::enforce_limits);
        active_->send_request(*setup_call_);
        return receive_setup_reply<CallRequest>(*active_);
      });
      if (result) return {};
      last_error = result.error();
      stop_active_process();
    }
    last_error.is_usage_error = false;
    return std::unexpected(std::move(last_error));
  }

  void stop_active_process() {
    if (active_) active_->stop_processes();
    active_.reset();
  }

  /// A spare that is warming up would share the device with the kernel that is being timed.
  void set_spares_paused(bool is_paused) {
    if (std::exchange(are_spares_paused_, is_paused) == is_paused) return;
    for (const Spare& spare : spares_) {
      spare.connection->send_command(is_paused ? SandboxCommand::pause : SandboxCommand::resume);
    }
  }

  /// Forwards a job's StageEvents and RowEvents, and returns the first event of another type.
  WorkerEvent forward_job_events() {
    // The driver kills the host if the first event of a request is an ExitEvent: see `supervise_request`.
    send_to_driver(StageEvent{});
    for (Stage stage = Stage::harness;;) {
      WorkerEvent event =
          active_->receive_event(stage == Stage::harness ? std::max(timeout_, min_harness_timeout) : timeout_);
      if (const auto* stage_event = std::get_if<StageEvent>(&event)) {
        stage = stage_event->stage;
        if (stage == Stage::timing || stage == Stage::profile) set_spares_paused(true);
      } else if (!std::holds_alternative<RowEvent>(event)) {
        set_spares_paused(false);
        return event;
      }
      send_to_driver(event);
    }
  }

  void forward_request(const WorkerRequest& request) {
    active_->send_request(request);
    const bool is_job = std::holds_alternative<JobRequest>(request);
    const WorkerEvent event = is_job ? forward_job_events() : active_->receive_event(timeout_);
    if (std::holds_alternative<ExitEvent>(event)) return stop_and_report(event);
    if (!is_reply_to(event, request) && !std::holds_alternative<ErrorEvent>(event)) {
      return stop_and_report(make_stop_event("was stopped for sending an unexpected event"));
    }
    send_to_driver(event);
    const auto* job_reply = std::get_if<JobReply>(&event);
    if (job_reply != nullptr && job_reply->is_retiring) stop_and_report(make_stop_event("retired"));
  }

  void stop_and_report(const WorkerEvent& exit_event) {
    stop_active_process();
    send_to_driver(exit_event);
  }

  const SandboxSettings* settings_;
  int fork_server_;
  std::deque<Spare> spares_;
  bool are_spares_paused_ = false;
  std::unique_ptr<SandboxConnection> active_;  ///< The process of the current evaluation.
  std::optional<CallRequest> setup_call_;      ///< Set during an evaluation.
  double timeout_ = min_harness_timeout;
};

}  // namespace

void relay_requests(const SandboxSettings& settings, int fork_server) {
  Relay relay(settings, fork_server);
  // A stream that is synchronized with stdio reads one character at a time, which is slow for a large source file.
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::optional<WorkerRequest> request = decode_request(line);
    if (!request) throw HarnessError("the driver sent a malformed request");
    relay.handle_request(std::move(*request));
  }
}

}  // namespace kg
