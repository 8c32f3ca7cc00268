#include "profilers/cuda/activity_tracer.h"
#include "profilers/cuda/gpu.h"
#include "profilers/trace/attribution.h"

#include <utility>

namespace kg {
namespace {

class CuptiClock final : public Clock {
 public:
  explicit CuptiClock(CUstream_st* stream) : stream_(stream) {}

  void start_call() override {
    if (has_markers_) launch_spin_kernel(stream_, {});
    calls_.emplace_back().start = ActivityTracer::read_timestamp();
  }

  void end_call() override { calls_.back().end = ActivityTracer::read_timestamp(); }

  ClockRecords collect_records() override {
    const std::vector<CallWindow> calls = std::exchange(calls_, {});
    bool has_records = false;
    try {
      Activities records = tracer_.take_records();
      has_records = true;
      return attribute_activities(std::move(records), calls, has_markers_);
    } catch (const RecordsLost&) {
      if (!has_records || has_markers_) tracer_.restart_tracing();
      has_markers_ |= has_records;
      throw;
    }
  }

  [[nodiscard]] std::string get_method() const override { return "cupti"; }
  [[nodiscard]] std::string get_measure() const override { return "union"; }
  [[nodiscard]] double get_tick_us() const override { return gpu_tick_us; }

 private:
  CUstream_st* stream_;
  ActivityTracer tracer_;
  std::vector<CallWindow> calls_;
  bool has_markers_ = false;
};

}  // namespace

std::unique_ptr<Clock> make_cupti_clock(CUstream_st* stream) { return std::make_unique<CuptiClock>(stream); }

}  // namespace kg
