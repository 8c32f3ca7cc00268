#include "python/extension/matrix.h"

#include "harness/protocol/matrix.h"
#include "harness/report/render.h"

#include <sstream>

namespace kg::python {
namespace {

MatrixCell parse_matrix_cell(const std::string& text) { return Json::parse(text).get<MatrixCell>(); }
MatrixResults parse_matrix_results(const std::string& text) { return Json::parse(text).get<MatrixResults>(); }

/// Combines the row in `row_text` with the fields in `cell_text` that only a cell has.
std::string make_matrix_cell(const std::string& row_text, const std::string& cell_text) {
  MatrixCell cell = parse_matrix_cell(cell_text);
  cell.row = Json::parse(row_text).get<Row>();
  remove_unverified_timing(cell.row);
  return dump_json(cell);
}

std::string render_matrix(const std::string& matrix_text, const std::string& format) {
  std::ostringstream text;
  render_report(text, parse_matrix_results(matrix_text), parse_report_format(format));
  return text.str();
}

}  // namespace

void bind_matrix(pybind11::module_& module) {
  module.def("make_matrix_cell", make_matrix_cell);
  module.def("format_cell_failure",
             [](const std::string& cell) { return format_cell_failure(parse_matrix_cell(cell)); });
  module.def("format_cell_progress",
             [](const std::string& cell) { return format_cell_progress(parse_matrix_cell(cell)); });
  module.def("render_matrix", render_matrix);
  module.def("write_matrix_reports", [](const std::string& output_directory, const std::string& matrix) {
    write_reports(output_directory, parse_matrix_results(matrix));
  });
  module.def("get_matrix_exit_code",
             [](const std::string& matrix) { return int{get_exit_code(parse_matrix_results(matrix))}; });
}

}  // namespace kg::python
