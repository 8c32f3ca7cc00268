#include "tools/cli/output_directory.h"

#include "harness/compare/snapshot.h"

#include <unistd.h>

#include <cstring>
#include <format>

namespace kg {

namespace fs = std::filesystem;

void create_output_directory(const fs::path& out) {
  std::error_code error;
  fs::create_directories(out, error);
  if (!error && access(out.c_str(), W_OK | X_OK) == 0) return;
  throw UsageError(
      std::format("--out: cannot write to {}: {}", out.string(), error ? error.message() : std::strerror(errno)));
}

OutputDirectory::OutputDirectory(const Arguments& arguments, Session& session, Plan& plan)
    : arguments_(arguments),
      session_(session),
      capture_directory_(fs::absolute(arguments.out) / ".captures"),
      journal_(fs::path(arguments.out) / "journal.jsonl",
               [&session](const std::string& notice) { session.print_notice(notice); }) {
  plan.update([&](PlannedJob& planned) {
    if (!planned.job.profile) return false;
    planned.job.profiling.capture_directory = capture_directory_.string();
    has_profiles_ = true;
    return true;
  });
}

void OutputDirectory::begin_run(std::span<ResultCollector* const> collectors, const Json& environment) {
  // Under Slurm, the labels identify the allowed devices. The model of the first allocated node is arbitrary.
  Fingerprint run{.device = arguments_.placement.slurm_worker_count > 0 ? "a Slurm cluster"
                                                                        : format_machine_name(environment)};
  for (const ResultCollector* collector : collectors) run.add_plan(collector->get_plan());
  run.add_options({get_pass_count(arguments_), arguments_.stop_on_first_failure, arguments_.placement.labels});
  session_.add_code_to_fingerprint(run);
  if (!arguments_.resume || !journal_.resume_run(run, collectors)) {
    journal_.start_run(run);
    fs::remove_all(capture_directory_);
  }
  if (has_profiles_) create_output_directory(capture_directory_);
}

void OutputDirectory::finish_run(ExitCode code) {
  journal_.finish_run(code);
  std::error_code ignored;
  fs::remove_all(capture_directory_, ignored);
}

}  // namespace kg
