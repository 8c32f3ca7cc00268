#include "harness/sandbox/fork_server.h"

#include "harness/sandbox/relay.h"
#include "harness/sandbox/sandbox_connection.h"
#include "support/system.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

namespace kg {
namespace {

[[noreturn]] void run_relay_process(const SandboxSettings& settings, int fork_server) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    relay_requests(settings, fork_server);
  } catch (const Interrupted&) {
    _exit(0);
  } catch (const std::exception& error) {
    std::cerr << "kernelgate: the sandbox failed: " << error.what() << "\n";
  }
  _exit(0);
}

/// Renumbers `descriptors` from 0, and closes all others.
void keep_only_descriptors(const std::vector<Descriptor>& descriptors) {
  // They were received in ascending order, starting above 2, so none is overwritten before it is copied.
  int number = 0;
  for (const Descriptor& descriptor : descriptors) {
    if (dup2(descriptor.get(), number++) < 0) _exit(1);
  }
  if (syscall(SYS_close_range, number, ~0U, 0) != 0) _exit(1);
}

}  // namespace

int run_fork_server(const SandboxSettings& settings, const SandboxHooks& hooks) {
  auto [server_socket, relay_socket] = make_socket(SOCK_SEQPACKET);
  if (check_system_call(fork(), "fork") == 0) {
    server_socket = Descriptor();
    run_relay_process(settings, relay_socket.get());
  }
  relay_socket = Descriptor();
  const Descriptor null_device(check_system_call(open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null"));
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO}) check_system_call(dup2(null_device.get(), standard), "dup2");

  // With SIGCHLD ignored, the kernel reaps the sandboxes' namespace owners.
  std::signal(SIGCHLD, SIG_IGN);
  for (;;) {
    const std::vector<Descriptor> descriptors = receive_sandbox_descriptors(server_socket.get());
    if (descriptors.empty()) return 0;
    // If fork fails, the descriptors are closed, which the relay detects.
    if (fork() != 0) continue;
    std::signal(SIGCHLD, SIG_DFL);
    keep_only_descriptors(descriptors);
    run_sandbox_process(settings, hooks);
  }
}

}  // namespace kg
