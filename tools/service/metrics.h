#pragma once
// Operational metrics in OpenMetrics text format. No label value is controlled by a caller.

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace kg::service {

/// Thread-safe.
class Metrics {
 public:
  using Counts = std::map<std::string, std::int64_t>;

  void count_admission(const std::string& decision, const std::string& caller_class);
  void count_error(const std::string& code);
  void count_check(const std::string& check, const std::string& status);
  void count_lost_attempt();

  [[nodiscard]] std::string format_text(const Counts& evaluations_by_state, const Counts& workers_by_state) const;

 private:
  void increment_counter(Counts& family, const std::string& labels);

  mutable std::mutex mutex_;
  Counts admissions_, errors_, checks_, lost_attempts_{{"", 0}};
};

}  // namespace kg::service
