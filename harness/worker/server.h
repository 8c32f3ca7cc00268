#pragma once
// The request loop of a worker's child process.

#include "harness/worker/host.h"

#include <cstdio>

namespace kg {

/// The worker's ends of the driver's pipes. They are moved off the standard descriptors, which kernels may use.
class DriverChannel {
 public:
  DriverChannel();

  /// Returns std::nullopt at the end of the input. Throws HarnessError if the request is malformed.
  [[nodiscard]] std::optional<WorkerRequest> receive_request() const;
  void send_event(const WorkerEvent& event) const;
  /// Terminates any line that a crashed child left incomplete.
  void end_line() const;

 private:
  std::FILE* requests_;
  int events_;
};

/// Returns true at the end of the input, and false if another child should take over.
bool serve_requests(const DriverChannel& channel, const WorkerConfig& config, const HostHooks& hooks,
                    Suite built_in_suite);

}  // namespace kg
