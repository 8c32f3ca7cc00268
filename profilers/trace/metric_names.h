#pragma once
// The hardware counters that the advice uses, by their Nsight Compute names. Utilisations are percentages of the peak.

#include <array>
#include <map>
#include <string>

namespace kg {

/// Counter values by name.
using Metrics = std::map<std::string, double, std::less<>>;

}  // namespace kg

namespace kg::metric {

inline constexpr auto duration_ns = "gpu__time_duration.sum";
inline constexpr auto achieved_occupancy = "sm__warps_active.avg.pct_of_peak_sustained_active";
inline constexpr auto min_sm_cycles = "sm__cycles_active.min";
inline constexpr auto mean_sm_cycles = "sm__cycles_active.avg";
inline constexpr auto max_sm_cycles = "sm__cycles_active.max";

inline constexpr auto tensor_pipe = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto fma_pipe = "sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto alu_pipe = "sm__pipe_alu_cycles_active.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto fp64_pipe = "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto special_pipe = "sm__inst_executed_pipe_xu.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto issue_slots = "sm__issue_active.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto threads_per_instruction = "smsp__thread_inst_executed_per_inst_executed.ratio";

inline constexpr auto dram_read_bytes = "dram__bytes_read.sum";
inline constexpr auto dram_written_bytes = "dram__bytes_write.sum";
inline constexpr auto dram_utilisation = "dram__throughput.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto dram_read_utilisation = "dram__bytes_read.sum.pct_of_peak_sustained_elapsed";
inline constexpr auto dram_write_utilisation = "dram__bytes_write.sum.pct_of_peak_sustained_elapsed";
inline constexpr auto l2_utilisation = "lts__throughput.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto l1_utilisation = "l1tex__throughput.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto load_sectors = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum";
inline constexpr auto load_requests = "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum";
inline constexpr auto local_store_sectors = "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum";

inline constexpr auto shared_wavefronts = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum";
inline constexpr auto shared_utilisation =
    "l1tex__data_pipe_lsu_wavefronts_mem_shared.avg.pct_of_peak_sustained_elapsed";
inline constexpr auto bank_conflicts = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum";

inline constexpr std::array stall_reasons{"long_scoreboard", "short_scoreboard",   "barrier", "mio_throttle",
                                          "lg_throttle",     "math_pipe_throttle", "wait"};

/// The percentage of their time that warps spend stalled for this reason.
[[nodiscard]] inline std::string get_stall_metric(const std::string& reason) {
  return "smsp__warp_issue_stalled_" + reason + "_per_warp_active.pct";
}

}  // namespace kg::metric
