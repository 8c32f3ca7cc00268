#pragma once
// The record of one host or device event, shared by timing, profiles and captures.

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

namespace kg {

enum class ActivityKind : std::uint8_t { kernel, memcpy, memset, runtime_api, driver_api, annotation };

/// What an activity means for timing.
enum class ActivityRole : std::uint8_t {
  none,
  launches_kernel,
  launches_graph,
  begins_capture,  ///< Launches after this one go into a graph, not to the device.
  waits,           ///< The host waits for the device, or the device copies to the host.
};

/// Capture files store the raw bytes of this struct, so a change requires a new `capture_version`.
struct Activity {
  std::uint64_t start = 0, end = 0;  ///< Nanoseconds.
  std::uint64_t bytes = 0;           ///< Of a copy or memset.
  std::uint64_t graph_node = 0;
  std::uint32_t name = 0;         ///< From `intern_name`.
  std::uint32_t correlation = 0;  ///< Shared by an API call and the device work that it started.
  std::uint32_t call = 0;         ///< The 1-based index of the timed call that it belongs to, or 0.
  std::uint32_t lane = 0;         ///< The stream or the thread.
  std::uint32_t device = 0, context = 0, graph = 0;
  std::array<std::int32_t, 3> grid{}, block{};
  std::uint32_t shared_bytes = 0, local_bytes = 0;
  std::uint16_t registers = 0;
  ActivityKind kind = ActivityKind::annotation;
  ActivityRole role = ActivityRole::none;

  [[nodiscard]] bool is_on_device() const { return kind <= ActivityKind::memset; }
  [[nodiscard]] double get_duration_us() const { return static_cast<double>(end - start) / 1e3; }
};
static_assert(std::has_unique_object_representations_v<Activity>);

/// A deque, since a vector of a million launches would double its memory as it grew.
using Activities = std::deque<Activity>;

/// Returns the process-wide ID of `name`. Thread-safe.
[[nodiscard]] std::uint32_t intern_name(std::string_view name);
/// The demangled text of an ID from `intern_name`.
[[nodiscard]] std::string get_demangled_name(std::uint32_t name);

/// The ID that CUPTI's records use for the current thread.
[[nodiscard]] std::uint32_t get_thread_lane();

/// Nanoseconds since the Unix epoch.
[[nodiscard]] std::uint64_t read_wall_clock_ns();

}  // namespace kg
