#include "profilers/cuda/activity_tracer.h"

#include "profilers/cuda/activity_decoder.h"
#include "profilers/cuda/cupti_check.h"
#include "profilers/trace/clock.h"
#include "profilers/trace/stopwatch.h"

#include <cupti.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <format>
#include <mutex>
#include <utility>

namespace kg {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{1} << 20U;

constexpr std::array traced_kinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                  CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER};

// Torch calls these several times per launch, so tracing them would add host overhead.
constexpr std::array untraced_functions{
    CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaSetDevice_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020};

// State shared with CUPTI's callbacks, which take no user data and may run on CUPTI's own thread.
struct CallbackState {
  std::mutex mutex;
  std::vector<std::vector<std::uint8_t>> in_use, free_buffers;
  bool is_collecting = false;
  Activities records;
  std::string error;
  ActivityDecoder decoder{load_cupti_record_api()};
};

CallbackState& get_callback_state() {
  // Never destroyed: CUPTI may return a buffer while the process exits.
  static auto* const shared = new CallbackState;
  return *shared;
}

bool is_tracing = false;

void CUPTIAPI provide_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* record_limit) {
  CallbackState& state = get_callback_state();
  const std::scoped_lock lock(state.mutex);
  if (state.free_buffers.empty()) state.free_buffers.emplace_back(buffer_bytes);
  *buffer = state.in_use.emplace_back(std::move(state.free_buffers.back())).data();
  state.free_buffers.pop_back();
  *size = buffer_bytes;
  *record_limit = 0;
}

void CUPTIAPI receive_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                             std::size_t /*size*/, std::size_t used) {
  CallbackState& state = get_callback_state();
  const std::scoped_lock lock(state.mutex);
  if (state.is_collecting && !state.decoder.decode_buffer({buffer, used}, state.records)) {
    state.error = "a CUPTI buffer ends in a truncated or invalid record";
  }
  const auto owned_buffer = std::ranges::find(state.in_use, buffer, [](auto& bytes) { return bytes.data(); });
  if (owned_buffer == state.in_use.end()) return;
  // Another client may have told CUPTI that buffers arrive zeroed.
  std::fill_n(buffer, used, 0);
  state.free_buffers.push_back(std::move(*owned_buffer));
  state.in_use.erase(owned_buffer);
}

// CUPTI reports another client only when a subscription fails. Tools attach at process start, so one check suffices.
// Keeping the subscription would prevent torch.profiler from starting.
void require_no_other_tool() {
  static bool is_checked = false;
  if (is_checked) return;
  std::array<char, CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN + 1> subscriber_name{};
  CUpti_SubscriberParams parameters{.structSize = CUpti_SubscriberParams_STRUCT_SIZE,
                                    .subscriberName = "kernelgate",
                                    .oldSubscriberName = subscriber_name.data(),
                                    .oldSubscriberSize = subscriber_name.size() - 1};
  CUpti_SubscriberHandle subscriber = nullptr;
  const CUptiResult result = cuptiSubscribe_v2(
      &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr, &parameters);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    // A library in this process, such as torch's profiler, subscribes too, and shares the activity records.
    const auto is_subscriber = [&](const char* tool) { return strcasestr(subscriber_name.data(), tool) != nullptr; };
    if (std::ranges::any_of(std::array{"nsight", "ncu", "nsys", "sanitizer", "memcheck", "gdb", "debugger"},
                            is_subscriber)) {
      throw HarnessError(std::format("CUPTI is in use by {}; {}", subscriber_name.data(), use_events_hint));
    }
  } else {
    check_cupti(result, "cuptiSubscribe_v2", use_events_hint);
    check_cupti(cuptiUnsubscribe(subscriber), "cuptiUnsubscribe");
  }
  std::uint32_t version = 0;
  check_cupti(cuptiGetVersion(&version), "cuptiGetVersion", use_events_hint);
  if (version / 10000 != CUPTI_API_VERSION / 10000) {
    throw HarnessError(
        std::format("built for CUPTI {}, but {} is loaded; {}", CUPTI_API_VERSION, version, use_events_hint));
  }
  is_checked = true;
}

std::size_t take_dropped_count() {
  std::size_t dropped = 0;
  check_cupti(cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped), "cuptiActivityGetNumDroppedRecords");
  return dropped;
}

void set_collecting(bool is_collecting) {
  CallbackState& state = get_callback_state();
  const std::scoped_lock lock(state.mutex);
  state.is_collecting = is_collecting;
  state.records.clear();
  state.error.clear();
}

void start_collecting() {
  const LoggedStep step("cupti start");
  require_no_other_tool();
  // Constructs the decoder, which queries CUPTI, before a callback can do so from inside CUPTI.
  (void)get_callback_state();
  // Registered on every start, since torch.profiler replaces the callbacks with its own.
  check_cupti(cuptiActivityRegisterCallbacks(provide_buffer, receive_buffer), "cuptiActivityRegisterCallbacks",
              use_events_hint);
  if (is_tracing) {
    check_cupti(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "cuptiActivityFlushAll");
  } else {
    for (const auto kind : traced_kinds) check_cupti(cuptiActivityEnable(kind), "cuptiActivityEnable", use_events_hint);
    is_tracing = true;
    for (const auto function : untraced_functions) {
      check_cupti(cuptiActivityEnableRuntimeApi(function, 0), "cuptiActivityEnableRuntimeApi");
    }
  }
  (void)take_dropped_count();
  set_collecting(true);
}

}  // namespace

void stop_tracing() {
  if (!std::exchange(is_tracing, false)) return;
  const LoggedStep step("cupti stop");
  // The statuses are ignored: after a sticky CUDA error these calls only repeat that error.
  for (const auto kind : traced_kinds) (void)cuptiActivityDisable(kind);
  (void)cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

ActivityTracer::ActivityTracer() {
  start_collecting();
  interval_start_ = read_timestamp();
}

ActivityTracer::~ActivityTracer() { set_collecting(false); }

std::uint64_t ActivityTracer::read_timestamp() {
  std::uint64_t time = 0;
  check_cupti(cuptiGetTimestamp(&time), "cuptiGetTimestamp");
  return time;
}

// torch.profiler installs a timestamp callback that counts processor cycles, not nanoseconds, and never removes it.
bool ActivityTracer::has_expected_time_base(const Activities& records) const {
  const std::uint64_t end = read_timestamp();
  constexpr double max_clock_offset_ns = 3.6e12;
  const bool is_unix_time =
      std::abs(static_cast<double>(end) - static_cast<double>(read_wall_clock_ns())) < max_clock_offset_ns;
  return is_unix_time && std::ranges::any_of(records, [&](const Activity& item) {
           return !item.is_on_device() && item.start >= interval_start_ && item.start <= end;
         });
}

Activities ActivityTracer::take_records() {
  const LoggedStep step("cupti flush");
  // Forced, since another thread's API call in progress would otherwise hold back its whole buffer.
  check_cupti(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "cuptiActivityFlushAll");
  const std::size_t dropped = take_dropped_count();
  Activities records;
  {
    CallbackState& state = get_callback_state();
    const std::scoped_lock lock(state.mutex);
    if (!state.error.empty()) throw RecordsLost(state.error);
    records.swap(state.records);
  }
  if (dropped > 0) throw RecordsLost(std::format("CUPTI dropped {} records", dropped));
  // The preceding device synchronization produces a record even if the timed calls launched nothing.
  if (records.empty()) throw RecordsLost("CUPTI delivered no records");
  if (!has_expected_time_base(records)) {
    needs_timestamp_callback_ = true;
    throw RecordsLost("the records' timestamps use another profiler's clock");
  }
  interval_start_ = read_timestamp();
  return records;
}

void ActivityTracer::restart_tracing() {
  set_collecting(false);
  stop_tracing();
  // Only when needed, since a timestamp callback cannot be removed and can make CUPTI 13.0 report zero kernel times.
  if (std::exchange(needs_timestamp_callback_, false)) {
    check_cupti(cuptiActivityRegisterTimestampCallback(read_wall_clock_ns), "cuptiActivityRegisterTimestampCallback");
  }
  start_collecting();
  interval_start_ = read_timestamp();
}

}  // namespace kg
