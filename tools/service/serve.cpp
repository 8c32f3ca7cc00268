#include "tools/service/serve.h"

#include "support/formatting.h"
#include "tools/service/log.h"
#include "tools/service/provenance.h"
#include "tools/service/routes.h"
#include "tools/service/state_directory.h"
#include "tools/service/timestamp.h"

#include <malloc.h>

#include <csignal>
#include <format>
#include <iostream>

namespace kg::service {
namespace {

constexpr const char* default_caller_id = "default";
constexpr std::chrono::milliseconds maintenance_interval{100};

std::atomic<bool> is_stop_requested = false;

void prepare_process() {
  for (const int signal : {SIGINT, SIGTERM}) (void)std::signal(signal, [](int) { is_stop_requested = true; });
  // With SIGXFSZ handled, exceeding the file size limit makes the write fail, as a full disk does.
  (void)std::signal(SIGXFSZ, [](int) {});
  // Each connection has its own thread. With a malloc arena per thread, every arena would retain the memory of its
  // largest request.
  mallopt(M_ARENA_MAX, 2);
  mallopt(M_MMAP_THRESHOLD, 256 << 10);
}

void print_connection_settings(const Settings& settings, int port, const CallerRegistry& callers) {
  const bool is_wildcard_address = settings.host == "0.0.0.0" || settings.host == "::";
  const std::string host = is_wildcard_address ? "localhost" : settings.host;
  if (settings.host != "127.0.0.1" && settings.host != "::1" && settings.host != "localhost") {
    log_message("this is plain HTTP, so tokens cross the network unencrypted unless a TLS proxy is in front");
  }
  if (!settings.sandbox.confined) log_message("--no-sandbox: any caller's code can do whatever this user can");
  print_export("EVALUATION_URL", std::format("http://{}:{}", !host.contains(':') ? host : "[" + host + "]", port));
  if (std::filesystem::exists(callers.get_token_path(default_caller_id))) {
    print_export("EVALUATION_CAPABILITY_FILE", callers.get_token_path(default_caller_id));
  }
}

void run_maintenance_loop(const Settings& settings, const ServiceComponents& components) {
  for (std::int64_t ticks = 0; !is_stop_requested; ++ticks) {
    try {
      components.queue.expire_overdue_evaluations();
      if (ticks % 10 == 0)
        components.store.delete_expired_batch(get_unix_milliseconds() -
                                              static_cast<UnixMilliseconds>(settings.keep_days * 86'400e3));
    } catch (const StoreError& error) {
      if (ticks % 100 == 0) log_message(error.what());
    }
    std::this_thread::sleep_for(maintenance_interval);
  }
}

}  // namespace

void print_export(const std::string& name, const std::string& value) {
  std::cout << "export " << name << '=' << quote_shell_word(value) << '\n' << std::flush;
}

void run_server(const Settings& settings) {
  prepare_process();
  const FileLock server_lock(settings.state_directory / "server.lock", FileLock::non_blocking);
  CallerRegistry callers(settings.state_directory);
  if (!callers.has_capability_file()) callers.add_caller(default_caller_id, "trial");
  (void)callers.list_callers();
  HttpServer http(settings.host, settings.port);
  Store store(settings.state_directory / "service.db");
  (void)get_evaluator_build();
  Metrics metrics;
  Queue queue(store, metrics);

  static std::stop_source stop;
  Dispatcher workers(settings, store, queue, stop.get_token());
  ProblemInspector inspector(settings, stop.get_token());
  Admission admission(settings, store, queue, workers, inspector);
  const ServiceComponents components{callers, store, metrics, queue, workers, inspector, admission};
  Routes routes(components);
  http.start_listening([&routes](const HttpRequest& request) { return routes.handle_request(request); });
  std::jthread maintenance_thread([&] { run_maintenance_loop(settings, components); });
  int exit_code = 0;
  try {
    while (!is_stop_requested && !(workers.wait_until_started(0.1) && inspector.wait_until_started(0.1))) {
    }
    if (!is_stop_requested) print_connection_settings(settings, http.get_port(), callers);
  } catch (const std::exception& error) {
    log_message(error.what());
    exit_code = 2;
    is_stop_requested = true;
  }
  maintenance_thread.join();
  stop.request_stop();
  queue.notify_workers();
  workers.join_threads();
  // Exit without unwinding, because connection threads still use these objects. Clients retry, and the store is
  // transactional.
  std::_Exit(exit_code);
}

}  // namespace kg::service
