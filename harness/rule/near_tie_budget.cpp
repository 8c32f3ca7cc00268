#include "harness/rule/near_tie_budget.h"

#include <algorithm>

namespace kg::rule {
namespace {

/// This many failing elements are searched whatever the output's size.
constexpr std::int64_t always_searched_count = 8;

bool is_plausible_near_tie_count(const NearTieBudget::Output& output, std::int64_t failing_count) {
  // One different routing decision changes a whole row of floats, but only one integer or quantized element.
  const double max_fraction = output.is_float ? 0.25 : 0.05;
  return failing_count <= always_searched_count ||
         static_cast<double>(failing_count) <= max_fraction * static_cast<double>(output.element_count);
}

}  // namespace

bool needs_near_tie_search(const ErrorTotals& trial) { return trial.errors.has_suspect && !trial.errors.has_mismatch; }

bool NearTieBudget::is_searchable(const Output& output) { return output.element_count <= std::int64_t{1} << 28; }

NearTieBudget::NearTieBudget(const Output& output, std::int64_t failing_count)
    : failing_count_(failing_count),
      small_remainder_(std::max(always_searched_count, 3 * output.row_length)),
      is_plausible_(is_plausible_near_tie_count(output, failing_count)) {}

bool NearTieBudget::needs_run() const {
  constexpr int max_run_count = 256;
  // The rarest legitimate near-tie flips in about one run of ten. While many elements remain, most runs reproduce some.
  const int max_idle_runs = failing_count_ <= small_remainder_ ? 64 : 12;
  return is_plausible_ && failing_count_ > 0 && run_count_ < max_run_count && idle_run_count_ < max_idle_runs;
}

void NearTieBudget::record_run(std::int64_t failing_count) {
  ++run_count_;
  idle_run_count_ = failing_count < failing_count_ ? 0 : idle_run_count_ + 1;
  failing_count_ = failing_count;
}

}  // namespace kg::rule
