#include "harness/sandbox/sandbox_connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <format>
#include <iostream>

namespace kg {
namespace {

using DescriptorNumbers = std::array<int, sandbox_descriptor_count>;
using ReadBuffer = std::array<char, 65536>;

constexpr std::size_t max_event_bytes = std::size_t{64} << 20U;
constexpr int kill_timeout_ms = 60'000;

/// A one-byte message whose control data holds the descriptors of a sandbox.
struct DescriptorMessage {
  char byte = 0;
  iovec part{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(DescriptorNumbers))> control_data{};
  msghdr message{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control_data, .msg_controllen = sizeof control_data};
};

void send_descriptors(int socket, const DescriptorNumbers& numbers) {
  DescriptorMessage descriptor_message;
  cmsghdr* header = CMSG_FIRSTHDR(&descriptor_message.message);
  header->cmsg_len = CMSG_LEN(sizeof numbers);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), numbers.data(), sizeof numbers);
  check_system_call(TEMP_FAILURE_RETRY(sendmsg(socket, &descriptor_message.message, MSG_NOSIGNAL)),
                    "reach the fork server");
}

}  // namespace

std::vector<Descriptor> receive_sandbox_descriptors(int socket) {
  DescriptorMessage descriptor_message;
  std::vector<Descriptor> descriptors;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &descriptor_message.message, 0)) <= 0 ||
      (descriptor_message.message.msg_flags & MSG_CTRUNC) != 0) {
    return descriptors;
  }
  DescriptorNumbers numbers{};
  std::memcpy(numbers.data(), CMSG_DATA(CMSG_FIRSTHDR(&descriptor_message.message)), sizeof numbers);
  for (const int number : numbers) descriptors.emplace_back(number);
  return descriptors;
}

SandboxConnection::SandboxConnection(int fork_server, std::uint64_t output_limit) : output_limit_(output_limit) {
  DescriptorPair channel = make_socket(SOCK_STREAM), control = make_socket(SOCK_SEQPACKET), output = make_pipe();
  channel_ = std::move(channel.reader);
  control_socket_ = std::move(control.reader);
  output_ = std::move(output.reader);
  check_system_call(fcntl(output_.get(), F_SETFL, O_NONBLOCK), "fcntl");
  send_descriptors(fork_server,
                   {channel.writer.get(), channel.writer.get(), output.writer.get(), control.writer.get()});
}

void SandboxConnection::send_request(const WorkerRequest& request) {
  request_buffer_ += encode_request(request);
  write_requests();
}

void SandboxConnection::send_command(SandboxCommand command) const {
  send(control_socket_.get(), &command, sizeof command, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void SandboxConnection::write_requests() {
  if (request_buffer_.empty()) return;
  const ssize_t sent =
      send(channel_.get(), request_buffer_.data(), request_buffer_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent >= 0 || errno != EAGAIN) request_buffer_.erase(0, sent < 0 ? std::string::npos : sent);
}

bool SandboxConnection::read_events() {
  ReadBuffer chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t count = recv(channel_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN)) channel_ = Descriptor();
  if (count > 0) event_buffer_.append(chunk.data(), count);
  return count > 0;
}

bool SandboxConnection::copy_output() {
  ReadBuffer chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t count = read(output_.get(), chunk.data(), chunk.size());
  if (count == 0) output_ = Descriptor();
  if (count <= 0) return false;
  output_bytes_ += count;
  if (output_bytes_ <= output_limit_) std::cerr.write(chunk.data(), count);
  return true;
}

std::optional<WorkerEvent> SandboxConnection::pop_buffered_event() {
  const std::size_t end = event_buffer_.find('\n', scanned_size_);
  scanned_size_ = end == std::string::npos ? event_buffer_.size() : 0;
  if (scanned_size_ > max_event_bytes)
    return make_stop_event(std::format("sent a reply of over {} MiB", max_event_bytes >> 20U));
  if (end == std::string::npos) return std::nullopt;
  std::optional<WorkerEvent> event = decode_untrusted_event(std::string_view(event_buffer_).substr(0, end));
  event_buffer_.erase(0, end + 1);
  if (!event) return make_stop_event("was stopped for writing to the harness's channel");
  return event;
}

WorkerEvent SandboxConnection::read_exit_event() {
  std::array<char, 512> text{};
  recv(control_socket_.get(), text.data(), text.size() - 1, MSG_DONTWAIT);
  // The supervisor exits without sending an event only if it is killed from outside the sandbox.
  return decode_event(text.data()).value_or(ExitEvent{{.signal = SIGKILL}});
}

WorkerEvent SandboxConnection::receive_event(double timeout) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    if (output_bytes_ > output_limit_)
      return make_stop_event(std::format("was stopped at the output limit of {} bytes", output_limit_));
    if (std::optional<WorkerEvent> event = pop_buffered_event()) return std::move(*event);
    const double remaining_seconds =
        timeout - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (remaining_seconds <= 0) return ExitEvent{{.signal = SIGKILL, .timeout_seconds = timeout}};

    const auto channel_events = static_cast<short>(request_buffer_.empty() ? POLLIN : POLLIN | POLLOUT);
    std::array<pollfd, 4> sources{{{control_socket_.get(), POLLIN, 0},
                                   {STDIN_FILENO, POLLRDHUP, 0},
                                   {channel_.get(), channel_events, 0},
                                   {output_.get(), POLLIN, 0}}};
    poll(sources.data(), sources.size(), static_cast<int>(std::min(remaining_seconds, 60.0) * 1000) + 1);
    if (sources[1].revents != 0) throw Interrupted();  // The driver has exited.
    write_requests();
    copy_output();
    if (!read_events() && sources[0].revents != 0) return read_exit_event();
  }
}

void SandboxConnection::stop_processes() {
  shutdown(control_socket_.get(), SHUT_WR);
  for (pollfd control{control_socket_.get(), 0, 0}; (control.revents & POLLHUP) == 0;) {
    if (poll(&control, 1, kill_timeout_ms) == 0)
      throw HarnessError("a sandboxed process has not terminated 60 s after SIGKILL");
  }
  while (output_bytes_ <= output_limit_ && copy_output()) {
  }
}

}  // namespace kg
