#pragma once

#include <kernelgate/types.h>

#include <c10/core/StreamGuard.h>

namespace kg {

enum class StreamKind : std::uint8_t {
  /// Can be captured in a graph, and is ordered with the default stream, so a call that uses that one has a fair time.
  blocking,
  /// Independent of the default stream, as the streams of torch and of serving stacks are.
  non_blocking,
};

/// Makes a stream other than the default one torch's current stream. Does nothing on a CPU. The constructor and the
/// destructor synchronize the device, which orders the work on the two streams.
class StreamGuard {
 public:
  StreamGuard(Device device, StreamKind kind);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

  /// Waits for this stream only.
  void synchronize_stream() const;

 private:
  Device device_;
  c10::OptionalStreamGuard guard_;
};

}  // namespace kg
