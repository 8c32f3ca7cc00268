#pragma once
// Converts the pipeline's rows to the protocol's check results. Does no I/O.

#include "harness/protocol/row.h"
#include "tools/service/request.h"

namespace kg::service {

class CorrectnessData {
 public:
  explicit CorrectnessData(const Request& request) : request_(&request) {}

  /// Adds the row of the next selected case. Returns false if the remaining cases must be skipped.
  bool add_row(const Row& row);
  [[nodiscard]] bool has_own_kernel() const { return has_own_kernel_; }
  [[nodiscard]] Json make_data() const;

 private:
  const Request* request_;
  std::vector<Row> rows_;
  std::string stop_reason_ = "complete";
  bool is_traced_ = false, has_own_kernel_ = false;
};

/// Changes the outcome `correct` to the failure in `rejected`, a row that the gate rejected during timing.
void revoke_correct_outcome(Json& correctness, const Row& rejected);

/// True if `source` defines or calls the device kernel `name`, which is spelled as in a trace.
[[nodiscard]] bool is_own_kernel(const std::string& name, const std::string& source);

struct TimedCase {
  Row row;
  bool baseline_cache_hit = false;
};

/// `cases` is a prefix of the selected cases, and `input_shapes` is indexed by case. Returns null if no case was timed.
[[nodiscard]] Json make_performance_data(const Request& request, const std::vector<TimedCase>& cases,
                                         const Json& input_shapes);

[[nodiscard]] Json make_profile_data(const Request& request, const std::vector<Row>& rows);

/// Returns the protocol's error code for a row whose verdict is neither `correct` nor `unverified`.
[[nodiscard]] std::string get_error_code(const Row& row);

/// If the request has only one source, adds `implementation` and `correctness_verified: false` to `data`.
void mark_single_source(Json& data, const Request& request);

}  // namespace kg::service
