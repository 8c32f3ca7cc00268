#pragma once
// The results of `kernelgate matrix`. docs/matrix.md describes their JSON form.

#include "harness/protocol/results.h"

namespace kg {

inline constexpr int matrix_format = 1;

/// A layer that a build computes in a wider type than the cell's precision.
struct PrecisionFallback {
  std::string layer, precision;

  using described = void;
  static void visit_fields(auto& self, auto&& field);
};

/// One runtime at one precision on one case.
struct MatrixCell {
  Row row;  ///< `kernel` is the runtime's name. The baseline is eager fp32.
  std::string case_name, precision;
  std::string stage, node;                          ///< The build stage and the graph node that failed, if any.
  std::optional<double> max_error, relative_error;  ///< Against eager fp32.
  std::optional<double> build_s;
  std::optional<std::int64_t> size_bytes, memory_bytes;
  std::vector<PrecisionFallback> fallbacks;
  bool emulated = false;  ///< The build rounds to `precision` but computes in a wider type.
  Json scheme;            ///< The quantization scheme, or null.

  using described = void;
  static void visit_fields(auto& self, auto&& field);
};

struct MatrixAdvice {
  std::optional<std::string> runtime, precision;  ///< Empty if nothing is recommended.
  std::optional<double> speedup;
  std::vector<std::string> lines;

  using described = void;
  static void visit_fields(auto& self, auto&& field);
};

struct MatrixResults {
  std::string name, device;
  Json cases = Json::object();  ///< Maps each case name to a description of its input shapes.
  std::vector<MatrixCell> cells;
  std::optional<double> max_error;  ///< The value of `--max-error`.
  Json environment = Json::object();
  double seconds = 0;
  std::vector<std::string> models;  ///< The directories written for Triton Inference Server.
  std::string model_note;
  std::string model_error;  ///< Why the recommended model could not be written.
  bool interrupted = false;
  MatrixAdvice advice;

  using described = void;
  static void visit_fields(auto& self, auto&& field);
};

/// A cell is one flat object, which holds only the fields of its row that apply to a matrix.
void to_json(Json& json, const MatrixCell& cell);
void from_json(const Json& json, MatrixCell& cell);
void to_json(Json& json, const MatrixResults& matrix);
/// Throws UsageError if `format` is not `matrix_format`.
void from_json(const Json& json, MatrixResults& matrix);

/// The highest exit code of any cell, or `exit_bad_input` if the recommended model could not be written.
[[nodiscard]] ExitCode get_exit_code(const MatrixResults& matrix);

}  // namespace kg
