#pragma once

#include <chrono>
#include <cstddef>
#include <span>

struct CUstream_st;

namespace kg {

/// Blocks a CUDA stream until destruction, so that work can be enqueued behind it. The stream is also unblocked after
/// `timeout`, since the code that enqueues the work may synchronize with it.
class StreamHold {
 public:
  /// `nested_count` other holds will be constructed and destroyed during the lifetime of this one.
  StreamHold(CUstream_st* stream, std::chrono::microseconds timeout, int nested_count = 0);
  ~StreamHold();
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;
};

struct DelayedCopy {
  void* destination;
  const void* source;
  std::size_t byte_count;
};

inline constexpr std::size_t max_delayed_copy_count = 32;

/// Enqueues a one-block kernel that lets a programmatic dependent launch begin, waits for `delay`, and then makes the
/// first `max_delayed_copy_count` of `copies`.
void launch_slow_producer(CUstream_st* stream, std::span<const DelayedCopy> copies, std::chrono::microseconds delay);

}  // namespace kg
