#include "harness/pool/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <format>
#include <iostream>
#include <limits>
#include <thread>

namespace kg {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::size_t max_output_tail_bytes = 2000;
// Profilers and sanitizers write their reports while the worker exits.
constexpr std::chrono::seconds exit_timeout{30};
// srun exits once the node confirms that the worker is dead, which a responsive node does almost immediately.
constexpr std::chrono::seconds kill_confirmation_timeout{10}, cancellation_timeout{2};

[[noreturn]] void throw_start_error(std::string_view call) {
  throw HarnessError(std::format("cannot start a worker: {}: {}", call, std::strerror(errno)));
}

std::vector<std::string> make_environment(const std::map<std::string, std::string>& overrides) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!overrides.contains(std::string(*entry, std::strcspn(*entry, "=")))) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : overrides) entries.push_back(std::format("{}={}", name, value));
  return entries;
}

}  // namespace

void throw_worker_error(const ErrorEvent& event) {
  if (event.is_usage_error) throw UsageError(event.message);
  throw WorkerError(event.message, event.process_exit);
}

WorkerProcess::~WorkerProcess() {
  if (is_running() && !options_.kill_on_close) {
    close_input();
    try {
      const auto deadline = SteadyClock::now() + exit_timeout;
      while (!has_host_exited() && SteadyClock::now() < deadline) {
        if (options_.on_poll) options_.on_poll();
        read_pipes(2);
      }
      drain_pipes();
      while (pop_buffered_event()) {
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): an interrupt only ends the wait.
    }
  }
  kill_host();
}

void WorkerProcess::start_host() {
  const bool is_remote = !options_.launcher_argv.empty();
  std::vector<std::string> arguments = options_.launcher_argv;
  arguments.insert(arguments.end(), options_.argv.begin(), options_.argv.end());
  arguments.insert(arguments.end(), {worker_flag, dump_json(options_.config)});
  std::vector<std::string> environment = make_environment(options_.environment);
  const std::vector<char*> argv = make_argv(arguments), envp = make_argv(environment);
  // Unlike a pipe, a socket can be written to after its reader has exited without raising SIGPIPE.
  DescriptorPair requests = make_socket(SOCK_STREAM);
  DescriptorPair events = make_pipe(), output = make_pipe(), exec_error = make_pipe();

  const pid_t driver_pid = getpid();
  const pid_t host_pid = fork();
  if (host_pid < 0) throw_start_error("fork");
  if (host_pid == 0) {
    // A separate process group does not receive the terminal's SIGINT, which would look like a kernel's crash, and
    // lets one signal kill all of the host's descendants.
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, is_remote ? SIGTERM : SIGKILL);
    if (getppid() != driver_pid) _exit(1);
    dup2(requests.reader.get(), STDIN_FILENO);
    dup2(events.writer.get(), STDOUT_FILENO);
    dup2(output.writer.get(), STDERR_FILENO);
    // Otherwise the worker would inherit descriptors such as the service's client connections.
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    execvpe(argv[0], argv.data(), envp.data());
    const int error = errno;
    _exit(write(exec_error.writer.get(), &error, sizeof error) < 0 ? 1 : 127);
  }

  host_pid_ = host_pid;
  ++launch_count_;
  is_loading_ = true;
  is_queued_ = is_remote;
  is_launcher_terminated_ = false;
  requests_ = std::move(requests.writer);
  events_ = std::move(events.reader);
  output_ = std::move(output.reader);
  exec_error.writer = Descriptor();
  int error = 0;
  if (TEMP_FAILURE_RETRY(read(exec_error.reader.get(), &error, sizeof error)) > 0) {
    kill_host();
    errno = error;
    throw_start_error(arguments[0]);
  }
}

bool WorkerProcess::terminate_launcher(std::chrono::seconds timeout) noexcept {
  if (!std::exchange(is_launcher_terminated_, true)) {
    kill(host_pid_, SIGTERM);
    const auto deadline = SteadyClock::now() + timeout;
    while (!has_host_exited() && SteadyClock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  return has_host_exited();
}

int WorkerProcess::kill_host() noexcept {
  int status = 0;
  if (!is_running()) return status;
  // SIGTERM lets a local host reap its worker, and lets srun remove a pending job from the queue. The other processes
  // of srun's group cancel a job that has started, so they are not killed.
  const bool is_remote = !options_.launcher_argv.empty();
  terminate_launcher(cancellation_timeout);
  kill(is_remote ? host_pid_ : -host_pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(host_pid_, &status, 0));
  host_pid_ = 0;
  requests_ = Descriptor();
  events_ = Descriptor();
  output_ = Descriptor();
  event_buffer_.clear();
  scanned_size_ = 0;
  return status;
}

bool WorkerProcess::has_host_exited() const {
  // WNOWAIT leaves a zombie, so that the pid cannot be reused before `kill_host` signals its process group.
  siginfo_t info{};
  return waitid(P_PID, host_pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

void WorkerProcess::ensure_started() {
  if (is_running() && has_host_exited()) kill_host();
  if (!is_running()) start_host();
}

void WorkerProcess::send_request(const WorkerRequest& request) {
  ensure_started();
  output_tail_.clear();
  const std::string line = encode_request(request);
  for (std::size_t offset = 0; offset < line.size();) {
    const auto count = TEMP_FAILURE_RETRY(send(requests_.get(), &line[offset], line.size() - offset, MSG_NOSIGNAL));
    // `receive_event` reports a worker that has terminated.
    if (count < 0) return;
    offset += count;
  }
}

void WorkerProcess::forward_output(std::string_view output) {
  output_tail_ += output;
  if (output_tail_.size() > max_output_tail_bytes) output_tail_.erase(0, output_tail_.size() - max_output_tail_bytes);
  if (options_.on_output) {
    options_.on_output(output);
  } else {
    std::cerr << output;
  }
}

std::string WorkerProcess::get_output_tail() const {
  const std::size_t start = output_tail_.size() < max_output_tail_bytes ? 0 : output_tail_.find('\n') + 1;
  const std::string lines = output_tail_.substr(start);
  return lines.substr(0, lines.find_last_not_of(" \r\n") + 1);
}

std::string WorkerProcess::append_output_tail(std::string message) const {
  if (const std::string output = get_output_tail(); !output.empty()) message += '\n' + output;
  return message;
}

bool WorkerProcess::read_pipes(int timeout_ms) {
  std::array<pollfd, 2> pipes{{{output_.get(), POLLIN, 0}, {events_.get(), POLLIN, 0}}};
  if (poll(pipes.data(), pipes.size(), timeout_ms) <= 0) return false;
  std::array<char, 65536> chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (const pollfd& pipe : pipes) {
    if (pipe.revents == 0) continue;
    const bool is_output = &pipe == pipes.data();
    const auto count = TEMP_FAILURE_RETRY(read(pipe.fd, chunk.data(), chunk.size()));
    if (count <= 0) {
      (is_output ? output_ : events_) = Descriptor();
    } else if (is_output) {
      forward_output({chunk.data(), static_cast<std::size_t>(count)});
    } else {
      event_buffer_.append(chunk.data(), count);
    }
  }
  return true;
}

void WorkerProcess::drain_pipes() {
  // Bounded, because a descendant of the worker may print indefinitely.
  for (int read_count = 0; read_count < 64 && read_pipes(0); ++read_count) {
  }
}

std::optional<WorkerEvent> WorkerProcess::pop_buffered_event() {
  for (std::size_t end = 0; (end = event_buffer_.find('\n', scanned_size_)) != std::string::npos;) {
    const std::string line = event_buffer_.substr(0, end + 1);
    event_buffer_.erase(0, end + 1);
    scanned_size_ = 0;
    // compute-sanitizer and ncu write to the worker's standard output too.
    const std::size_t start = line.find("{\"");
    if (start != 0 && end != 0) forward_output(start == std::string::npos ? line : line.substr(0, start));
    if (start == std::string::npos) continue;
    if (std::optional<WorkerEvent> event = decode_event(std::string_view(line).substr(start))) return event;
  }
  scanned_size_ = event_buffer_.size();
  return std::nullopt;
}

WorkerEvent WorkerProcess::wait_for_event(double timeout) {
  const auto start = SteadyClock::now();
  for (;;) {
    if (options_.on_poll) options_.on_poll();
    if (std::optional<WorkerEvent> event = pop_buffered_event()) return std::move(*event);
    const bool has_exited = has_host_exited();
    if (!has_exited && std::chrono::duration<double>(SteadyClock::now() - start).count() < timeout) {
      read_pipes(events_.get() < 0 ? 1 : 50);
      continue;
    }
    drain_pipes();
    if (std::optional<WorkerEvent> event = pop_buffered_event()) return std::move(*event);
    const std::vector<std::string>& launcher = options_.launcher_argv;
    const bool is_lost = !launcher.empty() && (has_exited || !terminate_launcher(kill_confirmation_timeout));
    ProcessExit process_exit = decode_wait_status(kill_host());
    if (!has_exited) process_exit.timeout_seconds = timeout;
    if (is_lost) {
      throw WorkerLost(append_output_tail(std::format("{} {}", launcher.front(), describe_process_exit(process_exit))),
                       process_exit);
    }
    return ExitEvent{std::move(process_exit)};
  }
}

WorkerEvent WorkerProcess::receive_event(double timeout) {
  try {
    if (std::exchange(is_queued_, false)) timeout = std::numeric_limits<double>::infinity();
    WorkerEvent event = wait_for_event(is_loading_ ? std::max(timeout, options_.start_timeout) : timeout);
    is_loading_ = std::holds_alternative<ExitEvent>(event);
    if (is_loading_) drain_pipes();
    return event;
  } catch (...) {
    // The remaining events of this request would be mistaken for those of the next one.
    kill_host();
    throw;
  }
}

}  // namespace kg
