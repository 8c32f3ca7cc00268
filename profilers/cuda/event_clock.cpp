#include "profilers/cuda/cuda_check.h"
#include "profilers/trace/clock.h"
#include "profilers/trace/stopwatch.h"

#include <algorithm>

namespace kg {
namespace {

class Event {
 public:
  Event() {
    cudaEvent_t raw = nullptr;
    check_cuda(cudaEventCreate(&raw), "cudaEventCreate");
    handle_.reset(raw);
  }

  [[nodiscard]] cudaEvent_t get_handle() const noexcept { return handle_.get(); }

 private:
  struct EventDeleter {
    // Ignores the status: after a sticky CUDA error, cudaEventDestroy only repeats that error.
    void operator()(cudaEvent_t event) const noexcept { (void)cudaEventDestroy(event); }
  };
  std::unique_ptr<CUevent_st, EventDeleter> handle_;
};

class EventClock final : public Clock {
 public:
  explicit EventClock(cudaStream_t stream) : stream_(stream) {}

  void start_call() override {
    if (used_ == calls_.size()) calls_.emplace_back();
    check_cuda(cudaEventRecord(calls_[used_].start.get_handle(), stream_), "cudaEventRecord");
    stopwatch_ = {};
  }

  void end_call() override {
    EventPair& call = calls_[used_++];
    call.host_us = stopwatch_.get_elapsed_us();
    check_cuda(cudaEventRecord(call.end.get_handle(), stream_), "cudaEventRecord");
  }

  ClockRecords collect_records() override {
    ClockRecords round;
    for (std::size_t index = 0; index < used_; ++index) {
      const EventPair& call = calls_[index];
      float ms = 0;
      check_cuda(cudaEventElapsedTime(&ms, call.start.get_handle(), call.end.get_handle()), "cudaEventElapsedTime");
      const double us = std::max(1e3 * ms, get_tick_us());
      round.samples.push_back({.host_us = call.host_us, .union_us = us, .sum_us = us, .span_us = us});
    }
    used_ = 0;
    return round;
  }

  [[nodiscard]] std::string get_method() const override { return "event"; }
  [[nodiscard]] std::string get_measure() const override { return "events"; }
  [[nodiscard]] double get_tick_us() const override { return gpu_tick_us; }

 private:
  struct EventPair {
    Event start, end;
    double host_us = 0;
  };

  cudaStream_t stream_;
  std::vector<EventPair> calls_;
  std::size_t used_ = 0;
  Stopwatch stopwatch_;
};

}  // namespace

std::unique_ptr<Clock> make_event_clock(CUstream_st* stream) { return std::make_unique<EventClock>(stream); }

}  // namespace kg
