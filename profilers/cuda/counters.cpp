#include "profilers/cuda/counters.h"

#include "profilers/cuda/cuda_check.h"
#include "profilers/cuda/cupti_check.h"
#include "profilers/cuda/gpu.h"
#include "profilers/trace/clock.h"
#include "profilers/trace/metric_names.h"

#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include <algorithm>
#include <cmath>
#include <format>

// Each function of CUPTI's profiler API takes a parameter struct whose first field is its own size.
#define KG_PARAMETERS(type, ...) \
  type { .structSize = type##_STRUCT_SIZE, __VA_ARGS__ }

namespace kg {
namespace {

using Image = std::vector<std::uint8_t>;

constexpr int max_pass_count = 200;

template <typename Parameters>
Parameters call_cupti(CUptiResult (*function)(Parameters*), const char* step, Parameters parameters) {
  const CUptiResult result = function(&parameters);
  check_cupti(
      result, step,
      result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES
          ? "the driver restricts hardware counters to administrators (ERR_NVGPUCTRPERM): run as root, or load it with "
            "NVreg_RestrictProfilingToAdminUsers=0"
          : "");
  return parameters;
}

// Schedules the raw counters of one chip's metrics into passes, and computes the metrics from their values.
class MetricLibrary {
 public:
  MetricLibrary(const std::string& chip, const Image& availability)
      : object_(
            call_cupti(cuptiProfilerHostInitialize, "loading the chip's metrics",
                       KG_PARAMETERS(CUpti_Profiler_Host_Initialize_Params,
                                     .profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER, .pChipName = chip.c_str(),
                                     .pCounterAvailabilityImage = availability.empty() ? nullptr : availability.data()))
                .pHostObject) {}

  [[nodiscard]] bool add_metric(const char* metric) {
    auto parameters = KG_PARAMETERS(CUpti_Profiler_Host_ConfigAddMetrics_Params, .pHostObject = object_.get(),
                                    .ppMetricNames = &metric, .numMetrics = 1);
    return cuptiProfilerHostConfigAddMetrics(&parameters) == CUPTI_SUCCESS;
  }

  [[nodiscard]] Image make_config_image() const {
    Image image(call_cupti(cuptiProfilerHostGetConfigImageSize, "scheduling counters",
                           KG_PARAMETERS(CUpti_Profiler_Host_GetConfigImageSize_Params, .pHostObject = object_.get()))
                    .configImageSize);
    call_cupti(cuptiProfilerHostGetConfigImage, "scheduling counters",
               KG_PARAMETERS(CUpti_Profiler_Host_GetConfigImage_Params, .pHostObject = object_.get(),
                             .configImageSize = image.size(), .pConfigImage = image.data()));
    return image;
  }

  /// Returns NaN if `metric` cannot be computed from `counts`.
  [[nodiscard]] double evaluate_metric(const char* metric, const Image& counts, std::size_t range) const {
    double value = NAN;
    auto parameters =
        KG_PARAMETERS(CUpti_Profiler_Host_EvaluateToGpuValues_Params, .pHostObject = object_.get(),
                      .pCounterDataImage = counts.data(), .counterDataImageSize = counts.size(), .rangeIndex = range,
                      .ppMetricNames = &metric, .numMetrics = 1, .pMetricValues = &value);
    return cuptiProfilerHostEvaluateToGpuValues(&parameters) == CUPTI_SUCCESS ? value : NAN;
  }

 private:
  struct Release {
    void operator()(CUpti_Profiler_Host_Object* object) const noexcept {
      auto parameters = KG_PARAMETERS(CUpti_Profiler_Host_Deinitialize_Params, .pHostObject = object);
      (void)cuptiProfilerHostDeinitialize(&parameters);
    }
  };
  std::unique_ptr<CUpti_Profiler_Host_Object, Release> object_;
};

// After one unknown metric, CUPTI rejects all further ones, so the library is recreated without that metric.
MetricLibrary make_metric_library(std::vector<const char*>& metrics, std::vector<std::string>& missing,
                                  const std::string& chip, const Image& availability) {
  while (true) {
    MetricLibrary library(chip, availability);
    const auto rejected =
        std::ranges::find_if_not(metrics, [&](const char* metric) { return library.add_metric(metric); });
    if (rejected == metrics.end()) return library;
    missing.emplace_back(*rejected);
    metrics.erase(rejected);
  }
}

// Collects counters with one range per kernel or, if `kernels` is zero, with one range around the whole call.
class RangeProfiler {
 public:
  RangeProfiler(CUcontext context, std::vector<const char*>& metrics, Image schedule, std::size_t kernels)
      : per_kernel_(kernels > 0),
        schedule_(std::move(schedule)),
        object_(call_cupti(cuptiRangeProfilerEnable, "enabling the range profiler",
                           KG_PARAMETERS(CUpti_RangeProfiler_Enable_Params, .ctx = context))
                    .pRangeProfilerObject) {
    const auto ranges = static_cast<std::uint32_t>(std::max<std::size_t>(kernels, 1));
    counts_.resize(
        call_cupti(cuptiRangeProfilerGetCounterDataSize, "querying the counter data size",
                   KG_PARAMETERS(CUpti_RangeProfiler_GetCounterDataSize_Params, .pRangeProfilerObject = object_.get(),
                                 .pMetricNames = metrics.data(), .numMetrics = metrics.size(), .maxNumOfRanges = ranges,
                                 .maxNumRangeTreeNodes = ranges))
            .counterDataSize);
    call_cupti(
        cuptiRangeProfilerCounterDataImageInitialize, "initializing the counter data",
        KG_PARAMETERS(CUpti_RangeProfiler_CounterDataImage_Initialize_Params, .pRangeProfilerObject = object_.get(),
                      .counterDataSize = counts_.size(), .pCounterData = counts_.data()));
    call_cupti(cuptiRangeProfilerSetConfig, "configuring the range profiler",
               KG_PARAMETERS(CUpti_RangeProfiler_SetConfig_Params, .pRangeProfilerObject = object_.get(),
                             .configSize = schedule_.size(), .pConfig = schedule_.data(),
                             .counterDataImageSize = counts_.size(), .pCounterDataImage = counts_.data(),
                             .range = per_kernel_ ? CUPTI_AutoRange : CUPTI_UserRange, .replayMode = CUPTI_UserReplay,
                             .maxRangesPerPass = ranges, .numNestingLevels = 1, .minNestingLevel = 1, .passIndex = 0,
                             .targetNestingLevel = 1));
  }

  /// Returns whether this was the last pass.
  [[nodiscard]] bool count_pass(const std::function<void()>& call) {
    call_cupti(cuptiRangeProfilerStart, "starting a counter pass",
               KG_PARAMETERS(CUpti_RangeProfiler_Start_Params, .pRangeProfilerObject = object_.get()));
    if (!per_kernel_) {
      call_cupti(cuptiRangeProfilerPushRange, "opening a counter range",
                 KG_PARAMETERS(CUpti_RangeProfiler_PushRange_Params, .pRangeProfilerObject = object_.get(),
                               .pRangeName = "call"));
    }
    call();
    if (!per_kernel_) {
      call_cupti(cuptiRangeProfilerPopRange, "closing a counter range",
                 KG_PARAMETERS(CUpti_RangeProfiler_PopRange_Params, .pRangeProfilerObject = object_.get()));
    }
    return call_cupti(cuptiRangeProfilerStop, "ending a counter pass",
                      KG_PARAMETERS(CUpti_RangeProfiler_Stop_Params, .pRangeProfilerObject = object_.get()))
               .isAllPassSubmitted != 0;
  }

  [[nodiscard]] const Image& decode_counts() {
    const auto decoded =
        call_cupti(cuptiRangeProfilerDecodeData, "decoding the counter data",
                   KG_PARAMETERS(CUpti_RangeProfiler_DecodeData_Params, .pRangeProfilerObject = object_.get()));
    if (decoded.numOfRangeDropped > 0) throw HarnessError("the range profiler dropped a range of the call");
    return counts_;
  }

 private:
  struct Disable {
    void operator()(CUpti_RangeProfiler_Object* object) const noexcept {
      auto parameters = KG_PARAMETERS(CUpti_RangeProfiler_Disable_Params, .pRangeProfilerObject = object);
      (void)cuptiRangeProfilerDisable(&parameters);
    }
  };
  bool per_kernel_;
  // The profiler points into these two, so they outlive it.
  Image schedule_, counts_;
  std::unique_ptr<CUpti_RangeProfiler_Object, Disable> object_;
};

// cuCtxGetCurrent is resolved at run time, so that the library also loads on machines without a driver.
CUcontext get_current_context() {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault),
             "cudaGetDriverEntryPointByVersion");
  CUcontext context = nullptr;
  if (function == nullptr || reinterpret_cast<decltype(&cuCtxGetCurrent)>(function)(&context) != CUDA_SUCCESS) {
    throw HarnessError("cuCtxGetCurrent failed");
  }
  return context;
}

Image get_counter_availability(CUcontext context) {
  const auto fill_image = [&](Image& image) {
    return call_cupti(
               cuptiProfilerGetCounterAvailability, "querying counter availability",
               KG_PARAMETERS(CUpti_Profiler_GetCounterAvailability_Params, .ctx = context,
                             .counterAvailabilityImageSize = image.size(), .pCounterAvailabilityImage = image.data()))
        .counterAvailabilityImageSize;
  };
  Image image;
  image.resize(fill_image(image));
  fill_image(image);
  return image;
}

std::size_t find_longest_range(const MetricLibrary& library, const Image& counts) {
  std::vector<double> durations(
      call_cupti(cuptiRangeProfilerGetCounterDataInfo, "listing the counted ranges",
                 KG_PARAMETERS(CUpti_RangeProfiler_GetCounterDataInfo_Params, .pCounterDataImage = counts.data(),
                               .counterDataImageSize = counts.size()))
          .numTotalRanges);
  if (durations.empty()) throw HarnessError("the range profiler recorded no range");
  for (std::size_t range = 0; range < durations.size(); ++range) {
    durations[range] = library.evaluate_metric(metric::duration_ns, counts, range);
  }
  return std::ranges::max_element(durations) - durations.begin();
}

std::vector<const char*> get_c_strings(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  return pointers;
}

// Initializes CUPTI's profiler only while counters are read, so that its driver hooks never affect a timing.
struct ProfilerSession {
  ProfilerSession() {
    call_cupti(cuptiProfilerInitialize, "starting CUPTI's profiler", KG_PARAMETERS(CUpti_Profiler_Initialize_Params));
  }
  ~ProfilerSession() {
    auto parameters = KG_PARAMETERS(CUpti_Profiler_DeInitialize_Params);
    (void)cuptiProfilerDeInitialize(&parameters);
  }
  ProfilerSession(const ProfilerSession&) = delete;
  ProfilerSession& operator=(const ProfilerSession&) = delete;
};

}  // namespace

Counters read_counters(const std::vector<std::string>& metrics, const CountedWork& work) {
  stop_tracing();
  check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  const ProfilerSession session;
  CUcontext context = get_current_context();
  const std::string chip =
      call_cupti(cuptiDeviceGetChipName, "querying the chip name",
                 KG_PARAMETERS(CUpti_Device_GetChipName_Params,
                               .deviceIndex = static_cast<std::size_t>(get_gpu_properties().ordinal)))
          .pChipName;
  Counters counters;
  std::vector<const char*> requested = get_c_strings(metrics);
  const Image availability = get_counter_availability(context);
  const MetricLibrary library = make_metric_library(requested, counters.missing, chip, availability);
  if (requested.empty()) return counters;

  RangeProfiler profiler(context, requested, library.make_config_image(), work.kernels);
  for (bool done = false; !done; ++counters.passes) {
    if (counters.passes == max_pass_count)
      throw HarnessError(std::format("the range profiler needs more than {} passes", max_pass_count));
    work.prepare();
    check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    done = profiler.count_pass(work.call);
  }
  check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  const Image& counts = profiler.decode_counts();
  const std::size_t range = find_longest_range(library, counts);
  for (const char* metric : requested) {
    if (const double value = library.evaluate_metric(metric, counts, range); std::isfinite(value)) {
      counters.values.emplace(metric, value);
    } else {
      counters.missing.emplace_back(metric);
    }
  }
  return counters;
}

std::vector<std::string> find_unknown_metrics(const std::vector<std::string>& metrics, const std::string& chip) {
  std::vector<const char*> requested = get_c_strings(metrics);
  std::vector<std::string> missing;
  (void)make_metric_library(requested, missing, chip, {});
  return missing;
}

}  // namespace kg
