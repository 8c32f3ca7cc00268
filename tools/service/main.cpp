// `kernelgate serve`. It is a separate executable, so that the other commands do not load the HTTP and TLS libraries.

#include "support/error.h"
#include "support/suggest.h"
#include "tools/service/callers.h"
#include "tools/service/serve.h"
#include "tools/service/state_directory.h"

#include <CLI/CLI.hpp>

#include <format>
#include <iostream>

namespace kg::service {
namespace {

void add_size_option(CLI::App& app, const std::string& flag, std::uint64_t& bytes, const std::string& help) {
  constexpr double gibibyte = 1U << 30U;
  const auto set_bytes = [&bytes](double size) { bytes = static_cast<std::uint64_t>(size * gibibyte); };
  app.add_option_function<double>(flag, set_bytes, std::format("{}, in GiB", help))
      ->check(CLI::Range(0.001, 1e6).description(""))
      ->default_str(std::format("{:g}", static_cast<double>(bytes) / gibibyte));
}

void add_options(CLI::App& app, Settings& settings) {
  const auto positive = CLI::Range(1e-6, 1e9).description("");
  app.option_defaults()->always_capture_default();
  app.add_option("--host", settings.host, "The address to listen on");
  app.add_option("--port", settings.port, "0 selects any free port")->check(CLI::Range(0, 65535).description(""));

  app.option_defaults()->group("Workers");
  app.add_option("--device", settings.device, "auto, cpu, cuda (every GPU) or cuda:N");
  app.add_option("--slurm", settings.slurm, "Start this many workers through srun")
      ->check(CLI::Range(1, 256).description(""));
  app.add_option("--label", settings.labels, "Use only devices that have this label")
      ->allow_extra_args(false)
      ->default_str("");

  app.option_defaults()->group("Submitted code");
  app.add_flag_callback(
      "--no-sandbox", [&settings] { settings.sandbox.confined = false; }, "Run submitted code without the sandbox");
  app.add_option("--timeout", settings.timeout, "Seconds that one call, import or build may take")->check(positive);
  add_size_option(app, "--memory-limit", settings.sandbox.limits.memory_bytes, "An evaluation's resident memory");
  add_size_option(app, "--scratch-limit", settings.sandbox.limits.scratch_bytes, "An evaluation's files");
  app.add_option("--task-limit", settings.sandbox.limits.max_tasks, "An evaluation's processes and threads")
      ->check(positive);
  app.add_option("--readable", settings.sandbox.readable_paths, "An additional path that submitted code may read")
      ->check(CLI::ExistingPath.description(""))
      ->allow_extra_args(false)
      ->default_str("");

  app.option_defaults()->group("Quotas and storage");
  app.add_option("--per-minute", settings.per_minute, "New evaluations per caller per minute")->check(positive);
  app.add_option("--per-caller", settings.unfinished_per_caller, "A caller's unfinished evaluations")->check(positive);
  app.add_option("--per-session", settings.unfinished_per_session, "A session's unfinished evaluations")
      ->check(positive);
  app.add_option("--keep-days", settings.keep_days, "How long a finished evaluation is kept")->check(positive);
  app.add_option("--evidence-hours", settings.evidence_hours, "The age limit for correctness_from")->check(positive);
  app.add_option("--cache-namespace", settings.cache_namespace, "Change it to invalidate all cached baselines");
  app.option_defaults()->group("Options");
}

int run_service_command(int argc, char** argv) {
  // Tokens, sources and results must be accessible only to this user.
  umask(0077);
  Settings settings;
  std::string state, name, caller_class = "trial";
  CLI::App app("Evaluate callers' kernels over HTTP", "kernelgate serve");
  app.get_formatter()->column_width(38);
  app.fallthrough()->require_subcommand(0, 1);
  app.add_option("--state", state, "The directory for the database and tokens. Default: ~/.local/state/kernelgate");
  add_options(app, settings);
  CLI::App* add = app.add_subcommand("add-caller", "Create a caller and its token");
  add->add_option("NAME", name)->required();
  add->add_option("--class", caller_class, "An observer reads metrics and all evaluations, but cannot submit")
      ->check(CLI::IsMember({"trial", "observer", "trusted"}));
  CLI::App* revoke = app.add_subcommand("revoke-caller", "Invalidate a caller's token immediately");
  revoke->add_option("NAME", name)->required();
  const CLI::App* list = app.add_subcommand("list-callers", "Show the callers and their scopes");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  }

  settings.state_directory = open_state_directory(state);
  CallerRegistry callers(settings.state_directory);
  if (*add) {
    callers.add_caller(name, caller_class);
    print_export("EVALUATION_CAPABILITY_FILE", callers.get_token_path(name));
  } else if (*revoke) {
    callers.revoke_caller(name);
  } else if (*list) {
    for (const Caller& caller : callers.list_callers())
      std::cout << caller.id << '\t' << caller.caller_class << '\t' << join_strings(caller.scopes, " ") << '\n';
  } else {
    for (std::string& path : settings.sandbox.readable_paths) path = std::filesystem::canonical(path);
    settings.sandbox.hidden_paths = {settings.state_directory};
    run_server(settings);
  }
  return 0;
}

}  // namespace
}  // namespace kg::service

int main(int argc, char** argv) {
  try {
    return kg::service::run_service_command(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "kernelgate: " << error.what() << '\n';
    return 2;
  }
}
