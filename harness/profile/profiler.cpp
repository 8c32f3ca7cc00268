#include "harness/profile/profiler.h"

#include "harness/analysis/advice.h"
#include "harness/device/device.h"
#include "harness/profile/roofline.h"
#include "profilers/cuda/gpu.h"
#include "profilers/trace/metric_groups.h"
#include "support/error.h"

#include <algorithm>

namespace kg {
namespace {

// Each launch that is profiled separately needs storage for all counters, and a synchronization.
constexpr std::size_t max_counted_kernels = 128;

constexpr std::size_t max_timeline_length = 200;

// The keys are those of kineto's traces.
std::string format_device_properties() {
  const GpuProperties& gpu = get_gpu_properties();
  return dump_json({{"id", gpu.ordinal},
                    {"name", gpu.name},
                    {"totalGlobalMem", gpu.memory_bytes},
                    {"computeMajor", gpu.major},
                    {"computeMinor", gpu.minor},
                    {"maxThreadsPerBlock", gpu.threads_per_block},
                    {"maxThreadsPerMultiprocessor", gpu.threads_per_sm},
                    {"regsPerBlock", gpu.registers_per_block},
                    {"sharedMemPerBlock", gpu.shared_per_block},
                    {"numSms", gpu.multiprocessors}});
}

const char* get_kind_name(ActivityKind kind) {
  switch (kind) {
    case ActivityKind::kernel:
      return "kernel";
    case ActivityKind::memcpy:
      return "memcpy";
    case ActivityKind::memset:
      return "memset";
    default:
      return "host";
  }
}

Json describe_timeline(const std::vector<Activity>& activities) {
  Json timeline = Json::array();
  for (const Activity& activity : activities) {
    timeline.push_back({{"name", get_demangled_name(activity.name)},
                        {"stream", activity.is_on_device() ? activity.lane : 0},
                        {"start_us", static_cast<double>(activity.start - activities.front().start) / 1e3},
                        {"duration_us", activity.get_duration_us()}});
  }
  return timeline;
}

void add_launch_details(const Activity& launch, Json& entry) {
  const Occupancy occupancy = compute_theoretical_occupancy(launch, get_gpu_properties());
  entry.update({{"grid", launch.grid},
                {"block", launch.block},
                {"registers", launch.registers},
                {"shared_bytes", launch.shared_bytes},
                {"local_bytes", launch.local_bytes},
                {"theoretical_occupancy", occupancy.share},
                {"occupancy_limit", occupancy.limit}});
}

}  // namespace

Profiler::Profiler(const Case& workload, std::vector<BuiltKernel> kernels, WorkSize work_size,
                   const ProfileOptions& options, std::string label)
    : workload_(&workload),
      kernels_(std::move(kernels)),
      work_size_(work_size),
      options_(&options),
      label_(std::move(label)),
      totals_(kernels_.size()) {
  for (const BuiltKernel& kernel : kernels_) call_names_.push_back(intern_name(kernel.display_name));
  if (!options.capture_directory.empty()) {
    capture_.emplace(options.capture_directory, workload.device == cuda ? format_device_properties() : "");
  }
}

void Profiler::add_batch(SampleBatch batch) {
  for (std::size_t index = 0; index < batch.kernel_indices.size(); ++index) {
    KernelTotals& totals = totals_[batch.kernel_indices[index]];
    ++totals.call_count;
    totals.busy_us += batch.records.samples[index].union_us;
  }
  for (Activity& activity : batch.records.activities) {
    const std::size_t kernel_index = batch.kernel_indices[activity.call - 1];
    if (activity.kind == ActivityKind::annotation) activity.name = call_names_[kernel_index];
    if (!is_kernel_work(activity)) continue;
    LaunchTotals& launch = totals_[kernel_index].launch_totals[activity.name];
    if (launch.launch_count++ == 0 || activity.get_duration_us() > launch.longest.get_duration_us())
      launch.longest = activity;
    launch.total_us += activity.get_duration_us();
  }
  for (std::size_t kernel_index = 0; kernel_index < totals_.size(); ++kernel_index)
    choose_typical_call(batch, kernel_index);
  if (capture_) write_to_capture(batch.records.activities);
  captured_call_count_ += batch.kernel_indices.size();
}

// On a CPU, the only activity is the call itself.
bool Profiler::is_kernel_work(const Activity& activity) const {
  return activity.is_on_device() || workload_->device == cpu;
}

// The typical call is the one with the median span in the largest batch.
void Profiler::choose_typical_call(const SampleBatch& batch, std::size_t kernel_index) {
  std::vector<std::size_t> calls;
  for (std::size_t index = 0; index < batch.kernel_indices.size(); ++index) {
    if (batch.kernel_indices[index] == kernel_index) calls.push_back(index);
  }
  KernelTotals& totals = totals_[kernel_index];
  if (calls.size() <= totals.max_batch_call_count) return;
  totals.max_batch_call_count = calls.size();
  const auto median = calls.begin() + std::ssize(calls) / 2;
  std::ranges::nth_element(calls, median, {}, [&](std::size_t index) { return batch.records.samples[index].span_us; });
  totals.typical_call.clear();
  for (const Activity& activity : batch.records.activities) {
    if (activity.call == *median + 1 && is_kernel_work(activity) && totals.typical_call.size() < max_timeline_length) {
      totals.typical_call.push_back(activity);
    }
  }
}

void Profiler::write_to_capture(Activities& activities) {
  // CUPTI's correlation ids count every API call of the process. Rebasing them keeps the ids in a trace small.
  std::uint32_t first = UINT32_MAX;
  for (const Activity& activity : activities) {
    if (activity.correlation != 0) first = std::min(first, activity.correlation);
  }
  const std::uint32_t offset = last_correlation_ + 1 - first;
  for (Activity& activity : activities) {
    activity.call += captured_call_count_;
    if (activity.correlation != 0) activity.correlation += offset;
    last_correlation_ = std::max(last_correlation_, activity.correlation);
    if (!case_span_) case_span_ = {.start = activity.start, .name = intern_name(label_), .lane = get_thread_lane()};
    case_span_->end = std::max(case_span_->end, activity.end);
  }
  if (capture_) capture_->add_activities(activities);
}

void Profiler::finish_capture() {
  if (!capture_ || !case_span_) return;
  capture_->add_activities({*case_span_});
  capture_->commit_file();
}

Json Profiler::build_profile(std::size_t kernel_index, KernelExecutor& executor, Observer& observer) const {
  const KernelTotals& totals = totals_[kernel_index];
  Json profile{{"mode", options_->mode},
               {"status", "complete"},
               {"warnings", Json::array()},
               {"calls", totals.call_count},
               {"kernels", describe_kernels(totals)},
               {"timeline", describe_timeline(totals.typical_call)}};
  if (options_->mode != "trace") profile["roofline"] = nullptr;
  if (options_->mode == "deep") profile["counters"] = nullptr;

  const auto add_warning = [&](const std::string& warning) {
    profile["warnings"].push_back(warning);
    profile["status"] = "partial";
  };
  if (totals.launch_totals.empty()) {
    add_warning("the call does nothing on the device");
  } else if (options_->mode != "trace" && workload_->device == cpu) {
    add_warning("launch shapes, the roofline and hardware counters need a GPU");
  } else if (options_->mode != "trace") {
    observer.enter_stage(Stage::harness, {}, "");
    profile["roofline"] = compute_roofline(*workload_, work_size_, kernels_[kernel_index].precision,
                                           totals.busy_us / static_cast<double>(totals.call_count));
    if (options_->mode != "deep") return profile;
    try {
      profile["counters"] = describe_counters(kernel_index, executor);
      if (!profile["counters"]["missing"].empty()) profile["status"] = "partial";
    } catch (const CallFailure& failure) {
      const CallError& error = failure.error();
      if (error.kernel_id || error.kind != ErrorKind::harness_error) throw;
      if (!is_device_healthy(cuda)) {
        throw CounterCollectionError("reading hardware counters left the device unusable: " + error.message);
      }
      add_warning("no hardware counters: " + error.message);
    }
  }
  return profile;
}

Json Profiler::describe_kernels(const KernelTotals& totals) const {
  std::vector<LaunchTotals> launch_totals;
  double sum_us = 0;
  for (const auto& [name, launch] : totals.launch_totals) {
    launch_totals.push_back(launch);
    sum_us += launch.total_us;
  }
  std::ranges::stable_sort(launch_totals, std::greater(), &LaunchTotals::total_us);
  const auto calls = static_cast<double>(totals.call_count);
  Json kernels = Json::array();
  for (const LaunchTotals& launch : launch_totals) {
    Json& entry = kernels.emplace_back(Json{{"name", get_demangled_name(launch.longest.name)},
                                            {"kind", get_kind_name(launch.longest.kind)},
                                            {"launches", static_cast<double>(launch.launch_count) / calls},
                                            {"time_us", launch.total_us / calls},
                                            {"percent", 100 * launch.total_us / sum_us}});
    if (options_->mode != "trace" && launch.longest.kind == ActivityKind::kernel)
      add_launch_details(launch.longest, entry);
  }
  return kernels;
}

Json Profiler::describe_counters(std::size_t kernel_index, KernelExecutor& executor) const {
  Activity longest;
  std::size_t total_launch_count = 0;
  bool has_graph = false;
  for (const auto& [name, launch] : totals_[kernel_index].launch_totals) {
    if (launch.longest.get_duration_us() > longest.get_duration_us()) longest = launch.longest;
    if (launch.longest.kind == ActivityKind::kernel) total_launch_count += launch.launch_count;
    has_graph |= launch.longest.graph != 0;
  }
  const std::size_t launches_per_call =
      (total_launch_count + totals_[kernel_index].call_count - 1) / totals_[kernel_index].call_count;
  const bool is_per_launch =
      longest.kind == ActivityKind::kernel && !has_graph && launches_per_call <= max_counted_kernels;

  const std::vector<std::string> metrics = get_group_metrics(options_->metric_groups, options_->per_core);
  const Counters counters =
      executor.collect_counters(kernel_index, metrics, is_per_launch ? launches_per_call : 0).value();

  const Diagnosis diagnosis = diagnose_bottleneck(counters.values);
  const auto spread = compute_per_sm_spread(counters.values);
  return {{"target", is_per_launch ? Json(get_demangled_name(longest.name)) : Json()},
          {"bound", diagnosis.bound},
          {"advice", diagnosis.advice},
          {"metrics", counters.values},
          {"missing", counters.missing},
          {"per_sm_spread", spread ? Json(*spread) : Json()},
          {"passes", counters.passes}};
}

}  // namespace kg
