// Lets Python drive a SandboxClient. `sandbox_shell DEVICE SETTINGS_JSON` reads ["method", arguments...] from each line
// of its input, and prints {"result": ...} or {"error": ..., "kind": ...}.

#include "harness/pool/worker_pool.h"
#include "harness/sandbox/sandbox_client.h"
#include "harness/sandbox/sandbox_launcher.h"

#include <iostream>

namespace {

using kg::Json;

Json run_command(kg::WorkerLease& lease, const Json& command) {
  kg::SandboxClient sandbox(lease.get_client());
  const std::string method = command.at(0);
  Json result;
  const auto append_row = [&](const kg::Row& row, const auto& /*process_exit*/) { result.push_back(row); };
  if (method == "start" && lease.start_worker()) result = lease.get_description().environment;
  if (method == "begin") sandbox.begin_evaluation(command.at(1), command.at(2));
  if (method == "catalogue") result = sandbox.fetch_catalogue(command.at(1));
  if (method == "run") sandbox.run_job(command.at(1), command.at(2), append_row);
  if (method == "call") result = sandbox.call_function(command.at(1), command.at(2), command.at(3));
  if (method == "trace") result = sandbox.fetch_trace(command.at(1), command.at(2));
  if (method == "end") sandbox.end_evaluation();
  return result;
}

Json make_reply(kg::WorkerLease& lease, const Json& command) {
  try {
    return {{"result", run_command(lease, command)}};
  } catch (const kg::UsageError& error) {
    return {{"error", error.what()}, {"kind", "usage"}};
  } catch (const kg::ProblemError& error) {
    return {{"error", error.what()}, {"kind", "problem"}};
  } catch (const kg::HarnessError& error) {
    return {{"error", error.what()}, {"kind", "harness"}};
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  kg::WorkerPool pool({.config = {.device = argv[1]}},
                      kg::make_sandbox_launcher(kg::make_shared_device_launcher(1), Json::parse(argv[2])));
  kg::WorkerLease lease = pool.acquire_worker();
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << kg::dump_json(make_reply(lease, Json::parse(line))) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
