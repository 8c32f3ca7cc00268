#include "harness/pool/job_supervisor.h"

#include "harness/pool/request_supervisor.h"
#include "support/text.h"

#include <algorithm>
#include <deque>
#include <format>

namespace kg {
namespace {

using KernelNames = std::vector<std::string>;
using RequestStatus = RequestOutcome::Status;

/// A predicate whose subject is the worker. The worker's output may follow the first line.
std::string describe_outcome(const RequestOutcome& outcome) {
  if (outcome.status != RequestStatus::terminated) return "ended the job without a result for this kernel";
  const std::string description = describe_process_exit(outcome.process_exit.value());
  return outcome.output_tail.empty() ? description : description + '\n' + outcome.output_tail;
}

class JobSupervisor {
 public:
  JobSupervisor(WorkerProcess& process, const Job& job, double timeout, const RowSink& sink)
      : process_(process), job_(job), timeout_(timeout), sink_(sink), baseline_(job.baseline) {}

  void run_all_groups() {
    for (pending_groups_.push_back(get_kernel_names(job_)); !pending_groups_.empty();) {
      KernelNames kernels = std::move(pending_groups_.front());
      pending_groups_.pop_front();
      run_group(kernels);
    }
  }

 private:
  /// Sends the job until `kernels` is empty. A failure that is not attributed to a kernel is retried once.
  void run_group(KernelNames& kernels) {
    for (bool has_retried = false; !kernels.empty();) {
      const std::size_t initial_count = kernels.size();
      // Copied, because a worker that is sent the baseline adds its own note about the baseline's failure.
      const std::string baseline_note = baseline_note_;
      const RequestOutcome outcome = send_job(kernels, baseline_, [&](Row row) {
        if (row.time_us && !baseline_note.empty()) row.notes.push_back(baseline_note);
        if (row.time_us && !split_note_.empty()) row.notes.push_back(split_note_);
        emit_row(std::move(row), std::nullopt);
      });
      if (kernels.empty()) return;
      if (outcome.status == RequestStatus::terminated && attribute_termination(outcome, kernels)) continue;
      if (outcome.status == RequestStatus::retired) {
        if (kernels.size() < initial_count) continue;
        // A baseline that is not among `kernels` gets no row when it leaves the device unusable.
        if (has_baseline_kernel()) {
          drop_baseline("left the device unusable");
          continue;
        }
      }
      const bool has_replied = outcome.status == RequestStatus::completed || outcome.status == RequestStatus::rejected;
      if (has_replied || std::exchange(has_retried, true)) fail_remaining_kernels(outcome, kernels);
    }
  }

  /// Removes each kernel that gets a row from `kernels`.
  RequestOutcome send_job(KernelNames& kernels, const std::string& baseline, const std::function<void(Row)>& on_row) {
    Job job = job_;
    job.kernels.clear();
    for (const std::string& name : kernels) {
      // A baseline that the job does not list is sent by its display name.
      const auto listed = std::ranges::find(job_.kernels, name, get_display_name);
      job.kernels.push_back(listed != job_.kernels.end() ? *listed : make_kernel_instance(name));
    }
    job.baseline = baseline;
    process_.send_request(JobRequest{std::move(job)});
    RequestOutcome outcome =
        supervise_request(process_, {std::max(timeout_, min_harness_timeout), timeout_}, [&](Row row) {
          if (std::erase(kernels, row.kernel) > 0) on_row(std::move(row));
        });
    if (outcome.is_usage_error) throw UsageError(outcome.error_message);
    return outcome;
  }

  /// Returns false if no kernel is at fault.
  bool attribute_termination(const RequestOutcome& outcome, KernelNames& kernels) {
    const auto& [stage, suspects, trial] = outcome.last_stage;
    if (stage == Stage::harness || stage == Stage::reference) return false;
    if (suspects.size() == 1) return fail_kernel(suspects.front(), outcome, kernels);
    if (stage != Stage::timing) return false;

    // Timing interleaves the kernels, so each is run again alone, the baseline first.
    if (kernels.size() > 1) {
      std::ranges::stable_partition(kernels, [&](const std::string& kernel) { return kernel == baseline_; });
      for (const std::string& kernel : kernels) pending_groups_.push_back({kernel});
      kernels.clear();
      split_note_ = "timed alone: with the other kernels, the worker " + get_first_line(describe_outcome(outcome));
      return true;
    }
    const std::string kernel = kernels.front();
    if (!baseline_.empty() && baseline_ != kernel && !has_baseline_passed_alone_) {
      KernelNames baseline_only{baseline_};
      const RequestOutcome probe = send_job(baseline_only, "", [](const Row&) {});
      if (probe.status == RequestStatus::terminated) {
        if (has_baseline_kernel()) {
          drop_baseline(get_first_line(describe_outcome(probe)));
        } else {
          report_invalid_problem(probe, kernels);
        }
        return true;
      }
      has_baseline_passed_alone_ = true;
    }
    return fail_kernel(kernel, outcome, kernels);
  }

  /// Returns false unless `kernel` is among `kernels` or is the baseline kernel.
  bool fail_kernel(const std::string& kernel, const RequestOutcome& outcome, KernelNames& kernels) {
    if (kernel == "reference") return false;
    if (std::erase(kernels, kernel) > 0) {
      const auto& [stage, suspects, trial] = outcome.last_stage;
      const bool is_timeout = outcome.process_exit.value().is_timeout();
      const std::string_view context = stage == Stage::gate     ? ""
                                       : stage == Stage::timing ? "while it was timed, "
                                                                : "while it was profiled, ";
      Row row = make_row(job_, kernel, is_timeout ? Verdict::timed_out : Verdict::crashed,
                         std::format("{}the process {}", context, describe_outcome(outcome)));
      row.failure = Failure{.kind = is_timeout ? "hang" : "crash", .trial = trial.empty() ? "0" : trial};
      emit_row(std::move(row), outcome.process_exit);
      return true;
    }
    if (kernel != baseline_) return false;
    drop_baseline(get_first_line(describe_outcome(outcome)));
    return true;
  }

  void fail_remaining_kernels(const RequestOutcome& outcome, KernelNames& kernels) {
    const bool is_in_reference =
        outcome.last_stage.stage == Stage::reference || outcome.last_stage.kernels == KernelNames{"reference"};
    if (outcome.status == RequestStatus::terminated && is_in_reference) {
      report_invalid_problem(outcome, kernels);
    } else if (outcome.status == RequestStatus::rejected) {
      emit_failure_rows(outcome, kernels, Verdict::harness_error, outcome.error_message);
    } else {
      emit_failure_rows(outcome, kernels, Verdict::harness_error, "the worker " + describe_outcome(outcome));
    }
  }

  void report_invalid_problem(const RequestOutcome& outcome, KernelNames& kernels) {
    emit_failure_rows(outcome, kernels, Verdict::invalid_problem,
                      "in the op's reference, factory or check, the process " + describe_outcome(outcome));
  }

  void emit_failure_rows(const RequestOutcome& outcome, KernelNames& kernels, Verdict verdict,
                         const std::string& detail) {
    for (const std::string& kernel : std::exchange(kernels, {})) {
      emit_row(make_row(job_, kernel, verdict, detail), outcome.process_exit);
    }
  }

  void emit_row(Row row, const std::optional<ProcessExit>& process_exit) {
    if (row.kernel == baseline_ && has_baseline_kernel() && is_rejected(row.verdict)) {
      drop_baseline(std::format("was rejected ({})", get_verdict_name(row.verdict)));
    }
    sink_(std::move(row), process_exit);
  }

  [[nodiscard]] bool has_baseline_kernel() const { return !baseline_.empty() && baseline_ != "reference"; }

  void drop_baseline(std::string_view reason) {
    baseline_note_ = std::format("no speedup: the baseline '{}' {}", baseline_, reason);
    baseline_.clear();
  }

  WorkerProcess& process_;
  const Job& job_;
  double timeout_;
  const RowSink& sink_;
  std::deque<KernelNames> pending_groups_;  ///< The kernels of one group are sent together.
  std::string baseline_, baseline_note_, split_note_;
  bool has_baseline_passed_alone_ = false;
};

}  // namespace

void run_job_with_retries(WorkerProcess& process, const Job& job, double timeout, const RowSink& sink) {
  JobSupervisor(process, job, timeout, sink).run_all_groups();
}

}  // namespace kg
