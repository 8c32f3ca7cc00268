#include "profilers/trace/metric_groups.h"

#include "profilers/trace/metric_names.h"
#include "support/error.h"
#include "support/suggest.h"

#include <algorithm>
#include <cctype>
#include <format>

namespace kg {
namespace {

struct MetricGroup {
  std::string name;
  std::vector<std::string> aliases;  ///< In lower case.
  std::vector<std::string> metrics;
};

std::vector<std::string> get_stall_metrics() {
  std::vector<std::string> names{metric::bank_conflicts, metric::shared_wavefronts, metric::shared_utilisation};
  for (const char* reason : metric::stall_reasons) names.push_back(metric::get_stall_metric(reason));
  return names;
}

const std::vector<MetricGroup>& get_metric_groups() {
  static const std::vector<MetricGroup> all{
      {"pipes",
       {"pipeutilization"},
       {metric::tensor_pipe, metric::fma_pipe, metric::alu_pipe, metric::fp64_pipe, metric::special_pipe,
        metric::issue_slots}},
      {"arithmetic",
       {"arithmeticutilization"},
       {"smsp__inst_executed.sum", metric::threads_per_instruction, "sm__inst_executed_pipe_fma.sum",
        "sm__inst_executed_pipe_alu.sum", "sm__inst_executed_pipe_fp64.sum", "sm__inst_executed_pipe_xu.sum"}},
      {"dram",
       {"memory"},
       {metric::dram_read_bytes, metric::dram_written_bytes, metric::dram_utilisation, metric::dram_read_utilisation,
        metric::dram_write_utilisation}},
      {"l1",
       {"memoryl0"},
       {metric::l1_utilisation, "l1tex__t_sector_hit_rate.pct", metric::load_sectors, metric::load_requests,
        "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
        metric::local_store_sectors}},
      {"shared",
       {"memoryub", "shared_memory", "shared-memory"},
       {metric::shared_utilisation, metric::shared_wavefronts, metric::bank_conflicts}},
      {"l2", {"l2cache"}, {metric::l2_utilisation, "lts__t_sector_hit_rate.pct", "lts__t_sectors.sum"}},
      {"stalls", {"resourceconflictratio", "conflicts"}, get_stall_metrics()},
  };
  return all;
}

}  // namespace

std::vector<std::string> get_metric_group_names() {
  std::vector<std::string> names;
  for (const MetricGroup& group : get_metric_groups()) names.push_back(group.name);
  return names;
}

std::optional<std::string> parse_metric_group(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  for (const MetricGroup& group : get_metric_groups()) {
    if (group.name == lower || std::ranges::count(group.aliases, lower) > 0) return group.name;
  }
  return std::nullopt;
}

std::vector<std::string> get_group_metrics(const std::vector<std::string>& names, bool per_core) {
  std::vector<std::string> metrics{metric::duration_ns, metric::achieved_occupancy};
  if (per_core) metrics.insert(metrics.end(), {metric::min_sm_cycles, metric::mean_sm_cycles, metric::max_sm_cycles});
  for (const std::string& text : names.empty() ? get_metric_group_names() : names) {
    const auto name = parse_metric_group(text);
    if (!name)
      throw UsageError(
          std::format("unknown metric group '{}'; {}", text, suggest_name(text, get_metric_group_names())));
    for (const std::string& counter : std::ranges::find(get_metric_groups(), *name, &MetricGroup::name)->metrics) {
      if (std::ranges::count(metrics, counter) == 0) metrics.push_back(counter);
    }
  }
  return metrics;
}

}  // namespace kg
