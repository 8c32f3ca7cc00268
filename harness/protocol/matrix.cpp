#include "harness/protocol/matrix.h"

#include "support/error.h"
#include "support/json_member.h"

#include <algorithm>
#include <format>

namespace kg {

void PrecisionFallback::visit_fields(auto& self, auto&& field) {
  field("layer", self.layer);
  field("precision", self.precision);
}

// Requires `row.timing`.
void MatrixCell::visit_fields(auto& self, auto&& field) {
  field("case", self.case_name);
  field("runtime", self.row.kernel);
  field("precision", self.precision);
  field("verdict", self.row.verdict);
  field("detail", self.row.detail);
  field("stage", self.stage);
  field("node", self.node);
  field("max_error", self.max_error);
  field("relative_error", self.relative_error);
  field("error_ratio", self.row.error_ratio);
  field("time_us", self.row.time_us);
  field("host_us", self.row.timing->host_us);
  field("baseline_time_us", self.row.baseline_time_us);
  field("measure", self.row.timing->measure);
  field("launch_bound", self.row.timing->launch_bound);
  field("speedup", self.row.speedup);
  field("build_s", self.build_s);
  field("size_bytes", self.size_bytes);
  field("memory_bytes", self.memory_bytes);
  field("fallbacks", self.fallbacks);
  field("emulated", self.emulated);
  field("scheme", self.scheme);
  field("notes", self.row.notes);
}

void MatrixAdvice::visit_fields(auto& self, auto&& field) {
  field("runtime", self.runtime);
  field("precision", self.precision);
  field("speedup", self.speedup);
  field("lines", self.lines);
}

void MatrixResults::visit_fields(auto& self, auto&& field) {
  field("name", self.name);
  field("device", self.device);
  field("cases", self.cases);
  field("cells", self.cells);
  field("max_error", self.max_error);
  field("environment", self.environment);
  field("seconds", self.seconds);
  field("models", self.models);
  field("model_note", self.model_note);
  field("model_error", self.model_error);
  field("interrupted", self.interrupted);
  field("advice", self.advice);
}

void to_json(Json& json, const MatrixCell& cell) {
  MatrixCell with_timing = cell;
  if (!cell.row.timing) with_timing.row.timing = Timing{};
  to_json<MatrixCell>(json, with_timing);
}

void from_json(const Json& json, MatrixCell& cell) {
  cell.row.timing = Timing{};
  from_json<MatrixCell>(json, cell);
  if (!cell.row.time_us) cell.row.timing.reset();
}

void to_json(Json& json, const MatrixResults& matrix) {
  Json fields;
  to_json<MatrixResults>(fields, matrix);
  json = {{"format", matrix_format}};
  json.update(fields);
}

void from_json(const Json& json, MatrixResults& matrix) {
  if (const Json& format = get_member(json, "format"); format != matrix_format) {
    throw UsageError(std::format("this matrix is in format {}, and this kernelgate reads format {}", dump_json(format),
                                 matrix_format));
  }
  from_json<MatrixResults>(json, matrix);
}

ExitCode get_exit_code(const MatrixResults& matrix) {
  ExitCode code = matrix.model_error.empty() ? exit_passed : exit_bad_input;
  for (const MatrixCell& cell : matrix.cells) code = std::max(code, get_exit_code(cell.row));
  return code;
}

}  // namespace kg
