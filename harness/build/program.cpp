#include <kernelgate/detail/program.h>

#include "support/error.h"

#include "support/system.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <format>

namespace kg::detail {
namespace {

/// Returns 0 or an errno.
int spawn_process(std::vector<std::string> command, int output, pid_t& child) {
  const std::vector<char*> arguments = make_argv(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

std::string read_to_end(int input) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (true) {
    const ssize_t count = read(input, buffer.data(), buffer.size());
    if (count > 0) {
      text.append(buffer.data(), count);
    } else if (count == 0 || errno != EINTR) {
      return text;
    }
  }
}

}  // namespace

ProgramResult run_program(const std::vector<std::string>& command) {
  DescriptorPair pipe = make_pipe();
  pid_t child = 0;
  const int error = spawn_process(command, pipe.writer.get(), child);
  if (error != 0) throw UsageError(std::format("cannot run {}: {}", command.front(), std::strerror(error)));

  pipe.writer = Descriptor();
  std::string output = read_to_end(pipe.reader.get());
  int status = 0;
  check_system_call(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), "cannot wait for " + command.front());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), std::move(output)};
}

}  // namespace kg::detail
