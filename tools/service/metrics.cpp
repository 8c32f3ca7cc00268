#include "tools/service/metrics.h"

#include "support/error.h"

#include <format>

namespace kg::service {

void Metrics::increment_counter(Counts& family, const std::string& labels) {
  const std::scoped_lock lock(mutex_);
  ++family[labels];
}

void Metrics::count_admission(const std::string& decision, const std::string& caller_class) {
  increment_counter(admissions_, std::format("{{decision=\"{}\",caller_class=\"{}\"}}", decision, caller_class));
}

void Metrics::count_error(const std::string& code) { increment_counter(errors_, std::format("{{code=\"{}\"}}", code)); }

void Metrics::count_check(const std::string& check, const std::string& status) {
  increment_counter(checks_, std::format("{{check=\"{}\",status=\"{}\"}}", check, status));
}

void Metrics::count_lost_attempt() { increment_counter(lost_attempts_, ""); }

std::string Metrics::format_text(const Counts& evaluations_by_state, const Counts& workers_by_state) const {
  std::ostringstream out;
  const auto write_counter = [&](const char* name, const char* help, const Counts& counts) {
    out << "# TYPE " << name << " counter\n# HELP " << name << ' ' << help << '\n';
    for (const auto& [labels, count] : counts) out << name << "_total" << labels << ' ' << count << '\n';
  };
  const auto write_gauge = [&](const char* name, const char* help, const Counts& counts) {
    out << "# TYPE " << name << " gauge\n# HELP " << name << ' ' << help << '\n';
    for (const auto& [state, count] : counts) out << name << "{state=\"" << state << "\"} " << count << '\n';
  };
  const std::scoped_lock lock(mutex_);
  write_counter("evaluation_admissions", "Submissions: accepted, replayed or rejected.", admissions_);
  write_counter("api_error_responses", "Error replies.", errors_);
  write_counter("check_outcomes", "Checks of finished evaluations.", checks_);
  write_counter("lost_attempts", "Attempts whose worker or server died.", lost_attempts_);
  write_gauge("resource_state_gauge", "Stored evaluations.", evaluations_by_state);
  write_gauge("worker_state_gauge", "Workers.", workers_by_state);
  out << "# EOF\n";
  return out.str();
}

}  // namespace kg::service
