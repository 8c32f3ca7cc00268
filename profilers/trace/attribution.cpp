#include "profilers/trace/attribution.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace kg {
namespace {

using Records = std::ranges::subrange<Activities::iterator>;

// The 1-based index of the first call that ends at or after `time`. One past the last call if there is none.
std::uint32_t find_first_call_after(std::span<const CallWindow> calls, std::uint64_t time) {
  return static_cast<std::uint32_t>(std::ranges::lower_bound(calls, time, {}, &CallWindow::end) - calls.begin()) + 1;
}

std::uint32_t find_call_at(std::span<const CallWindow> calls, std::uint64_t time) {
  const std::uint32_t call = find_first_call_after(calls, time);
  return call <= calls.size() && calls[call - 1].start <= time ? call : 0;
}

// Sets `call` on each piece of work, and returns for each API record whether its work was seen.
std::vector<bool> correlate_work(const Records& api, const Records& work, std::span<const CallWindow> calls,
                                 bool has_markers) {
  std::vector<bool> seen(api.size());
  std::uint32_t running = 0;
  for (Activity& item : work) {
    const auto launches = std::ranges::equal_range(api, item.correlation, {}, &Activity::correlation);
    if (launches.empty() || (has_markers && item.graph != 0)) {
      if (!has_markers) throw RecordsLost("device work has no record of its launch");
      item.call = running <= calls.size() ? running : 0;
      continue;
    }
    std::fill_n(seen.begin() + (launches.begin() - api.begin()), launches.size(), true);
    item.call = launches.front().call;
    running = find_first_call_after(calls, launches.front().start);
  }
  return seen;
}

void require_work_of_launches(Records api, const std::vector<bool>& seen, std::size_t calls, bool has_markers) {
  std::vector<bool> captures(calls + 1);
  for (const Activity& item : api) {
    if (item.role == ActivityRole::begins_capture) captures[item.call] = true;
  }
  // One launch may pass through two API functions, one inside the other, and only one has the work's correlation ID.
  const auto is_nested_launch = [&](std::ptrdiff_t index, std::ptrdiff_t other) {
    return other >= 0 && other < std::ssize(api) && seen[other] && api[other].lane == api[index].lane &&
           api[other].start < api[index].end && api[index].start < api[other].end;
  };
  for (std::ptrdiff_t index = 0; index < std::ssize(api); ++index) {
    const Activity& item = api[index];
    const bool launches =
        item.role == ActivityRole::launches_kernel || (item.role == ActivityRole::launches_graph && !has_markers);
    if (!launches || item.call == 0 || captures[item.call] || seen[index]) continue;
    if (!is_nested_launch(index, index - 1) && !is_nested_launch(index, index + 1)) {
      throw RecordsLost("a launch has no record of its device work");
    }
  }
}

// The device's records must be in order of their start.
std::vector<Sample> compute_samples(const Activities& records, std::span<const CallWindow> calls) {
  std::vector<Sample> samples;
  samples.reserve(calls.size());
  for (const CallWindow& call : calls) {
    samples.push_back({.host_us = static_cast<double>(call.end - call.start) / 1e3, .did_work = false});
  }
  std::vector<CallWindow> covered(calls.size());
  for (const Activity& item : records) {
    Sample& sample = samples[item.call - 1];
    sample.waits_on_host |= item.role == ActivityRole::waits;
    if (!item.is_on_device()) continue;
    CallWindow& covered_window = covered[item.call - 1];
    if (!sample.did_work) covered_window = {item.start, item.start};
    sample.did_work = true;
    sample.sum_us += item.get_duration_us();
    if (item.end > covered_window.end) {
      sample.union_us += static_cast<double>(item.end - std::max(item.start, covered_window.end)) / 1e3;
      covered_window.end = item.end;
    }
    sample.span_us = static_cast<double>(covered_window.end - covered_window.start) / 1e3;
  }
  return samples;
}

}  // namespace

ClockRecords attribute_activities(Activities records, std::span<const CallWindow> calls, bool has_markers) {
  const Records work = std::ranges::partition(records, [](const Activity& item) { return !item.is_on_device(); });
  const Records api(records.begin(), work.begin());
  std::ranges::sort(api, {}, &Activity::correlation);
  std::ranges::sort(work, {}, &Activity::start);

  // The midpoint of an API call is microseconds from both edges of its window, which tolerates clock rounding.
  for (Activity& item : api) item.call = find_call_at(calls, std::midpoint(item.start, item.end));
  require_work_of_launches(api, correlate_work(api, work, calls, has_markers), calls.size(), has_markers);
  const auto is_missing_timestamps = [&](const Activity& item) {
    return (item.call != 0 || has_markers) && (item.start == 0 || item.end <= item.start);
  };
  if (std::ranges::any_of(work, is_missing_timestamps)) throw RecordsLost("device work has no timestamps");

  std::erase_if(records, [](const Activity& item) { return item.call == 0; });
  ClockRecords clock_records{.samples = compute_samples(records, calls), .activities = std::move(records)};
  for (auto call = static_cast<std::uint32_t>(calls.size()); call > 0; --call) {
    const CallWindow& window = calls[call - 1];
    clock_records.activities.push_front(
        {.start = window.start, .end = window.end, .call = call, .lane = get_thread_lane()});
  }
  return clock_records;
}

}  // namespace kg
