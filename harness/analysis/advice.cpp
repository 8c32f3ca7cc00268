#include "harness/analysis/advice.h"

#include "profilers/trace/metric_names.h"
#include "support/error.h"

#include <algorithm>
#include <cmath>
#include <format>

namespace kg {
namespace {

// A unit with at least this utilization is the bottleneck. If no unit has, the kernel is latency-bound.
constexpr double busy_percent = 55;
// Without conflicts, a wide access still takes several wavefronts, and a few conflicts are counted.
constexpr double max_conflict_ratio = 0.3;

std::optional<double> find_metric(const Metrics& metrics, std::string_view name) {
  const auto found = metrics.find(name);
  return found != metrics.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<double> compute_metric_ratio(const Metrics& metrics, std::string_view part, std::string_view whole) {
  const auto numerator = find_metric(metrics, part);
  const auto denominator = find_metric(metrics, whole);
  return numerator && denominator && *denominator > 0 ? std::optional(*numerator / *denominator) : std::nullopt;
}

std::string format_metric_percent(double value) { return std::format("{}%", std::lround(value)); }

struct HardwareUnit {
  const char* metric;
  const char* bound;
  const char* subject;
  const char* remedy;
};

constexpr std::array<HardwareUnit, 10> hardware_units{{
    {metric::dram_utilisation, "dram", "DRAM",
     "only moving fewer bytes will help: fuse with a neighbouring op, or use a narrower dtype"},
    {metric::tensor_pipe, "tensor_core", "The tensor pipe", "only fewer products, or a narrower dtype, will help much"},
    {metric::shared_utilisation, "shared_memory", "Shared memory",
     "keep reused values in registers, or exchange them by warp shuffles"},
    {metric::l2_utilisation, "l2", "L2", "reuse data within a block, through shared memory or larger tiles"},
    {metric::l1_utilisation, "l1", "L1", "use fewer and wider loads and stores, and coalesce them"},
    {metric::fma_pipe, "arithmetic", "The floating-point pipe",
     "use tensor cores or packed half precision, or hoist work out of loops"},
    {metric::alu_pipe, "arithmetic", "The integer pipe", "simplify index arithmetic, and use 32-bit indices"},
    {metric::fp64_pipe, "arithmetic", "The float64 pipe",
     "if that is not meant, look for constants without an f suffix"},
    {metric::special_pipe, "arithmetic", "The special-function pipe",
     "use fewer exponentials, divisions and conversions"},
    {metric::issue_slots, "arithmetic", "Instruction issue",
     "do more per instruction: vectorise loads, and unroll loops"},
}};

// The cause and remedy of each stall, in the order of `metric::stall_reasons`.
constexpr std::array<const char*, metric::stall_reasons.size()> stall_remedies{
    "for global memory: issue more independent loads before using them",
    "for shared memory or special functions: issue more of them before using the first",
    "at barriers: balance the work between them, or use smaller blocks",
    "for the shared-memory queue: use fewer and wider accesses",
    "for the global-memory queue: use fewer and wider accesses",
    "for a busy arithmetic pipe: spread the work over other pipes",
    "for the instruction before: interleave independent chains of arithmetic"};

// A saturated unit takes precedence over later ones with up to 15% higher utilization, which also count its traffic.
const HardwareUnit* find_busiest_unit(const Metrics& metrics) {
  const HardwareUnit* busiest = nullptr;
  double threshold = -1;
  for (const HardwareUnit& unit : hardware_units) {
    if (const auto value = find_metric(metrics, unit.metric); value && *value > threshold) {
      busiest = &unit;
      threshold = *value >= busy_percent ? 1.15 * *value : *value;
    }
  }
  return busiest;
}

void add_latency_advice(const Metrics& metrics, std::vector<std::string>& advice) {
  if (const auto nanoseconds = find_metric(metrics, metric::duration_ns); nanoseconds && *nanoseconds < 10e3) {
    advice.emplace_back("The call is too short to fill the GPU: batch it, or fuse it with its neighbours.");
  }
  if (const auto occupancy = find_metric(metrics, metric::achieved_occupancy); occupancy && *occupancy < 30) {
    advice.push_back(std::format(
        "Achieved occupancy is {}: launch more blocks, or use fewer registers and less shared memory in each.",
        format_metric_percent(*occupancy)));
  }
  for (std::size_t index = 0; index < stall_remedies.size(); ++index) {
    if (const auto share = find_metric(metrics, metric::get_stall_metric(metric::stall_reasons[index]));
        share && *share > 30) {
      advice.push_back(std::format("Warps spend {} of their time waiting {}.", format_metric_percent(*share),
                                   stall_remedies[index]));
    }
  }
}

void add_efficiency_advice(const Metrics& metrics, std::vector<std::string>& advice) {
  // A warp's widest coalesced load, of 16 bytes a thread, takes 16 sectors.
  if (const auto sectors = compute_metric_ratio(metrics, metric::load_sectors, metric::load_requests);
      sectors && *sectors > 17) {
    advice.push_back(
        std::format("A global load touches {} sectors a warp: have neighbouring threads read neighbouring addresses.",
                    std::lround(*sectors)));
  }
  if (const auto sectors = find_metric(metrics, metric::local_store_sectors); sectors && *sectors > 0) {
    advice.push_back(
        std::format("{} sectors are written to local memory: registers spill, or an array is indexed at run time.",
                    std::lround(*sectors)));
  }
  if (const auto threads = find_metric(metrics, metric::threads_per_instruction); threads && *threads < 20) {
    advice.push_back(std::format(
        "An instruction serves {} of a warp's 32 threads: avoid divergent branches and partly filled warps.",
        std::lround(*threads)));
  }
  if (const auto spread = compute_per_sm_spread(metrics); spread && *spread > 0.5) {
    advice.push_back(
        std::format("The multiprocessors' active times differ by {} of their mean: launch more, smaller blocks.",
                    format_metric_percent(100 * *spread)));
  }
}

}  // namespace

Diagnosis diagnose_bottleneck(const Metrics& metrics) {
  Diagnosis diagnosis{.bound = "unknown"};
  const HardwareUnit* unit = find_busiest_unit(metrics);
  const double utilisation = unit != nullptr ? find_metric(metrics, unit->metric).value_or(0) : 0;
  const double conflicts = compute_metric_ratio(metrics, metric::bank_conflicts, metric::shared_wavefronts).value_or(0);
  const bool conflicts_matter = conflicts > max_conflict_ratio && find_metric(metrics, metric::shared_utilisation) > 10;

  if (unit != nullptr && utilisation >= busy_percent) {
    diagnosis.bound = unit->bound;
    if (diagnosis.bound == "shared_memory" && conflicts_matter) {
      diagnosis.bound = "bank_conflicts";
    } else {
      diagnosis.advice.push_back(std::format("{} runs at {} of its peak: {}.", unit->subject,
                                             format_metric_percent(utilisation), unit->remedy));
    }
  } else if (std::ranges::all_of(hardware_units,
                                 [&](const HardwareUnit& each) { return metrics.contains(each.metric); })) {
    // The kernel is known to be latency-bound only if the counters of all units were read.
    diagnosis.bound = "latency";
  }
  if (conflicts_matter) {
    diagnosis.advice.push_back(std::format(
        "Bank conflicts cause {} of shared memory's wavefronts: pad each row by one element, or swizzle it.",
        format_metric_percent(100 * conflicts)));
  }
  if (utilisation < busy_percent) add_latency_advice(metrics, diagnosis.advice);
  add_efficiency_advice(metrics, diagnosis.advice);
  return diagnosis;
}

std::optional<double> compute_per_sm_spread(const Metrics& metrics) {
  const auto max_ratio = compute_metric_ratio(metrics, metric::max_sm_cycles, metric::mean_sm_cycles);
  const auto min_ratio = compute_metric_ratio(metrics, metric::min_sm_cycles, metric::mean_sm_cycles);
  return max_ratio && min_ratio ? std::optional(*max_ratio - *min_ratio) : std::nullopt;
}

}  // namespace kg
