#include "profilers/trace/trace_export.h"

#include "profilers/trace/capture.h"
#include "profilers/trace/stopwatch.h"
#include "profilers/trace/text_sink.h"
#include "support/csv.h"
#include "support/error.h"
#include "support/files.h"
#include "support/json.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <set>
#include <unordered_map>

namespace kg {
namespace {

namespace fs = std::filesystem;
// Strings, since there is one capture per case and std::filesystem::path also stores each component separately.
using Paths = std::vector<std::string>;

// Kineto's names, in the order of ActivityKind.
constexpr std::array<std::string_view, 6> categories{"kernel",       "gpu_memcpy",  "gpu_memset",
                                                     "cuda_runtime", "cuda_driver", "user_annotation"};

// An activity whose times and IDs are relative to the merged trace.
struct TraceEvent {
  const Activity* activity = nullptr;
  std::string_view name, category;
  std::uint32_t process = 0, lane = 0;
  Nanoseconds start, duration;
  std::uint64_t call = 0, correlation = 0;
};

// Offsets the call or correlation IDs of each capture, so that they are unique in the merged trace.
class Renumbering {
 public:
  void begin_capture() { offset_ = max_id_; }
  std::uint64_t operator()(std::uint32_t number) {
    if (number == 0) return 0;
    max_id_ = std::max(max_id_, offset_ + number);
    return offset_ + number;
  }

 private:
  std::uint64_t offset_ = 0, max_id_ = 0;
};

template <typename Quote, typename Visit>
void visit_events(const Paths& captures, std::uint64_t base_ns, Quote quote, Visit visit) {
  Renumbering calls;
  Renumbering correlations;
  for (const std::string& path : captures) {
    CaptureReader reader(path);
    calls.begin_capture();
    correlations.begin_capture();
    std::unordered_map<std::uint32_t, std::string> names;
    while (const auto chunk = reader.read_chunk()) {
      for (const auto& [number, text] : chunk->new_names) names[number] = quote(text);
      for (const Activity& activity : chunk->activities) {
        // Some viewers take ids for signed 32-bit numbers.
        constexpr std::uint32_t int32_mask = 0x7FFFFFFF;
        visit(TraceEvent{.activity = &activity,
                         .name = names.at(activity.name),
                         .category = categories[static_cast<std::size_t>(activity.kind)],
                         .process = activity.is_on_device() ? activity.device : reader.get_process_id(),
                         .lane = activity.lane & int32_mask,
                         .start = {static_cast<std::int64_t>(activity.start - base_ns)},
                         .duration = {static_cast<std::int64_t>(activity.end - activity.start)},
                         .call = calls(activity.call),
                         .correlation = correlations(activity.correlation)});
      }
    }
  }
}

void write_device_arguments(TextSink& sink, const Activity& work) {
  sink.write_values(R"(,"device":)", work.device, R"(,"context":)", work.context, R"(,"stream":)", work.lane);
  if (work.kind == ActivityKind::kernel) {
    sink.write_values(R"(,"grid":[)", work.grid[0], ",", work.grid[1], ",", work.grid[2], R"(],"block":[)",
                      work.block[0], ",", work.block[1], ",", work.block[2], R"(],"registers per thread":)",
                      work.registers, R"(,"shared memory":)", work.shared_bytes);
  } else {
    const auto nanoseconds = static_cast<double>(std::max<std::uint64_t>(work.end - work.start, 1));
    sink.write_values(R"(,"bytes":)", work.bytes, R"-(,"memory bandwidth (GB/s)":)-",
                      std::round(1e3 * static_cast<double>(work.bytes) / nanoseconds) / 1e3);
  }
  if (work.graph != 0) sink.write_values(R"(,"graph id":)", work.graph, R"(,"graph node id":)", work.graph_node);
}

void write_chrome_event(TextSink& sink, const TraceEvent& event) {
  const Activity& activity = *event.activity;
  const auto write_position = [&] {
    sink.write_values(R"(,"pid":)", event.process, R"(,"tid":)", event.lane, R"(,"ts":)", event.start);
  };
  sink.write_values(R"({"ph":"X","cat":")", event.category, R"(","name":)", event.name);
  write_position();
  sink.write_values(R"(,"dur":)", event.duration, R"(,"args":{"External id":)", event.call);
  if (activity.kind == ActivityKind::annotation) {
    sink.write_values("}},\n");
    return;
  }
  sink.write_values(R"(,"correlation":)", event.correlation);
  if (activity.is_on_device()) write_device_arguments(sink, activity);
  sink.write_values("}},\n");
  if (!activity.is_on_device() && activity.role == ActivityRole::waits) return;
  sink.write_values(activity.is_on_device() ? R"({"ph":"f","bp":"e")" : R"({"ph":"s")",
                    R"(,"cat":"ac2g","name":"ac2g","id":)", event.correlation);
  write_position();
  sink.write_values("},\n");
}

Json make_metadata_event(const char* metadata_name, std::uint32_t process, std::uint32_t lane,
                         const std::string& name) {
  return {{"ph", "M"}, {"name", metadata_name}, {"pid", process}, {"tid", lane}, {"ts", 0}, {"args", {{"name", name}}}};
}

void write_chrome_trace(TextSink& sink, const Paths& captures, std::uint64_t base_ns) {
  Json devices = Json::array();
  for (const std::string& path : captures) {
    const Json device = Json::parse(CaptureReader(path).get_device_json(), nullptr, false);
    if (device.is_object() && std::ranges::count(devices, device) == 0) devices.push_back(device);
  }
  // Holistic Trace Analysis looks for the rank with exactly this whitespace.
  sink.write_values(R"({"schemaVersion":1,)", "\n", R"("distributedInfo": {"rank": 0},)", "\n",
                    R"("deviceProperties":)", dump_json(devices), R"(,"displayTimeUnit":"ns","baseTimeNanoseconds":)",
                    base_ns, R"(,"traceEvents":[)", "\n");

  std::set<std::tuple<bool, std::uint32_t, std::uint32_t>> lanes;
  visit_events(
      captures, base_ns, [](const std::string& text) { return dump_json(text); },
      [&](const TraceEvent& event) {
        lanes.insert({event.activity->is_on_device(), event.process, event.lane});
        write_chrome_event(sink, event);
      });
  for (const auto& [on_device, process, lane] : lanes) {
    sink.write_values(dump_json(make_metadata_event("process_name", process, 0,
                                                    on_device ? std::format("GPU {}", process) : "kernelgate")),
                      ",\n",
                      dump_json(make_metadata_event("thread_name", process, lane,
                                                    std::format("{}{}", on_device ? "stream " : "thread ", lane))),
                      ",\n");
  }
  const Json start{{"ph", "i"}, {"s", "g"}, {"name", "Start"}, {"pid", 0}, {"tid", 0}, {"ts", 0}};
  sink.write_values(dump_json(start), "\n]}\n");
}

void write_csv_trace(TextSink& sink, const Paths& captures, std::uint64_t base_ns) {
  sink.write_values(
      "category,name,call,correlation,start_us,duration_us,process,lane,"
      "grid_x,grid_y,grid_z,block_x,block_y,block_z,registers,shared_bytes,bytes\n");
  visit_events(captures, base_ns, escape_csv_field, [&](const TraceEvent& event) {
    const Activity& activity = *event.activity;
    sink.write_values(event.category, ",", event.name, ",", event.call, ",", event.correlation, ",", event.start, ",",
                      event.duration, ",", event.process, ",", event.lane, ",");
    if (activity.kind == ActivityKind::kernel) {
      for (const std::int32_t size : activity.grid) sink.write_values(size, ",");
      for (const std::int32_t size : activity.block) sink.write_values(size, ",");
      sink.write_values(activity.registers, ",", activity.shared_bytes, ",");
    } else {
      sink.write_values(",,,,,,,,");
      if (activity.is_on_device()) sink.write_values(activity.bytes);
    }
    sink.write_values("\n");
  });
}

}  // namespace

std::optional<TraceFormat> parse_trace_format(std::string_view text) {
  const auto is_format = [&](const std::string& name) { return text == name || text.ends_with("." + name); };
  if (is_format("json")) return TraceFormat::json;
  if (is_format("json.gz")) return TraceFormat::json_gz;
  if (is_format("csv")) return TraceFormat::csv;
  return std::nullopt;
}

bool export_trace(const fs::path& capture_directory, const fs::path& output, TraceFormat format) {
  Paths captures;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(capture_directory, ignored)) {
    if (entry.path().extension() == capture_extension) captures.push_back(entry.path());
  }
  if (captures.empty()) return false;
  const LoggedStep step("trace export");
  // File names begin with the start time.
  std::ranges::sort(captures);
  const std::uint64_t base_ns = CaptureReader(captures.front()).get_start_ns();
  write_file(output, [&](std::ostream& file) {
    TextSink sink(file, format == TraceFormat::json_gz);
    (format == TraceFormat::csv ? write_csv_trace : write_chrome_trace)(sink, captures, base_ns);
    sink.flush_output();
  });
  return true;
}

}  // namespace kg
