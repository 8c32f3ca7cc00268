// The reports of `kernelgate matrix`.

#include "harness/protocol/matrix.h"
#include "harness/report/csv.h"
#include "harness/report/formats.h"
#include "harness/report/render.h"
#include "support/error.h"
#include "support/files.h"
#include "support/formatting.h"
#include "support/suggest.h"

#include <algorithm>
#include <format>
#include <limits>
#include <map>

namespace kg {
namespace {

using MatrixCells = std::vector<const MatrixCell*>;

/// Lists of strings by key, in insertion order.
template <typename Key>
using OrderedGroups = nlohmann::ordered_map<Key, std::vector<std::string>>;

constexpr std::size_t max_summary_fallbacks = 4, all_fallbacks = std::numeric_limits<std::size_t>::max();

void append_unique(std::vector<std::string>& names, const std::string& name) {
  if (!std::ranges::contains(names, name)) names.push_back(name);
}

MatrixCells select_case_cells(const MatrixResults& matrix, const std::string& case_name) {
  MatrixCells cells;
  for (const MatrixCell& cell : matrix.cells) {
    if (cell.case_name == case_name) cells.push_back(&cell);
  }
  return cells;
}

std::string format_cell_error(std::optional<double> error) {
  if (!error) return "";
  return *error == 0 ? "0" : std::format("{:.1e}", *error);
}

std::string format_cell_bytes(std::optional<std::int64_t> byte_count) {
  if (!byte_count) return "";
  auto value = static_cast<double>(*byte_count);
  for (const char* unit : {"B", "kB", "MB"}) {
    if (value < 999.5) return std::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return format_significant(value) + " GB";
}

/// "fell back to float32: conv ×2, norm and 3 more", with at most `max_layer_count` layers for each precision.
std::string format_fallbacks(const MatrixCell& cell, std::size_t max_layer_count) {
  nlohmann::ordered_map<std::string, nlohmann::ordered_map<std::string, int>> counts;
  for (const PrecisionFallback& fallback : cell.fallbacks) ++counts[fallback.precision][fallback.layer];
  std::vector<std::string> parts;
  for (const auto& [precision, layer_counts] : counts) {
    std::vector<std::string> layers;
    for (const auto& [layer, count] : layer_counts) {
      if (layers.size() < max_layer_count) layers.push_back(count > 1 ? std::format("{} ×{}", layer, count) : layer);
    }
    parts.push_back(std::format("fell back to {}: {}", precision, join_strings(layers)));
    if (layers.size() < layer_counts.size())
      parts.back() += std::format(" and {} more", layer_counts.size() - layers.size());
  }
  return join_strings(parts, "; ");
}

/// The failures, fallbacks and notes of `cells`. Each text appears once, after the runtimes and precisions that have
/// it.
std::vector<std::string> collect_cell_remarks(const MatrixCells& cells, std::size_t max_fallback_count) {
  OrderedGroups<std::pair<std::string, std::string>> precisions;
  const auto add_remark = [&](const MatrixCell* cell, const std::string& remark) {
    if (!remark.empty()) append_unique(precisions[std::pair(cell->row.kernel, remark)], cell->precision);
  };
  for (const MatrixCell* cell : cells) add_remark(cell, format_cell_failure(*cell));
  for (const MatrixCell* cell : cells) add_remark(cell, format_fallbacks(*cell, max_fallback_count));
  for (const MatrixCell* cell : cells) {
    for (const std::string& note : cell->row.notes) add_remark(cell, note);
  }
  OrderedGroups<std::string> runtimes;
  for (const auto& [key, names] : precisions) runtimes[join_strings(names) + ": " + key.second].push_back(key.first);
  std::vector<std::string> remarks;
  for (const auto& [text, names] : runtimes) remarks.push_back(join_strings(names) + " at " + text);
  return remarks;
}

TextLine make_cell_line(const MatrixCell& cell) {
  const Row& row = cell.row;
  // A wall-clock time already includes the host's.
  const bool has_host_time = row.timing && row.timing->host_us && row.timing->measure != "wall";
  const TextLine speedup = format_speedup(row);
  return {{row.kernel},
          {cell.precision},
          format_verdict(row),
          {format_cell_error(cell.max_error)},
          {format_cell_error(cell.relative_error)},
          {row.time_us ? format_duration(*row.time_us) : "", TextStyle::strong},
          {has_host_time ? format_duration(*row.timing->host_us) : ""},
          speedup[0],
          speedup[1],
          {cell.build_s ? format_fixed(*cell.build_s, 1) + " s" : ""},
          {format_cell_bytes(cell.size_bytes)},
          {format_cell_bytes(cell.memory_bytes)},
          {cell.fallbacks.empty() ? "" : std::to_string(cell.fallbacks.size())}};
}

/// One line for each cell that is not `unsupported`.
void write_cell_table(Page& page, const MatrixCells& cells) {
  constexpr auto left = Table::Align::left;
  Table table{{{"runtime", left},
               {"precision", left},
               {"verdict", left},
               {"max error"},
               {"rel. RMS"},
               {"time"},
               {"host"},
               {"speedup"},
               {"95% interval"},
               {"build"},
               {"size"},
               {"memory"},
               {"fell back"}}};
  for (const MatrixCell* cell : cells) {
    if (cell->row.verdict != Verdict::unsupported) table.rows.push_back(make_cell_line(*cell));
  }
  if (!table.rows.empty()) page.write_table(table);
}

TextSpan format_overview_cell(const MatrixCell& cell, const MatrixAdvice& advice) {
  const Row& row = cell.row;
  if (row.verdict == Verdict::unsupported) return {"–", TextStyle::faint};
  TextSpan span = row.speedup ? format_speedup(row).front() : format_verdict(row);
  if (cell.max_error) {
    span.text += " · error " + format_cell_error(cell.max_error);
  } else if (!cell.stage.empty()) {
    span.text += " · " + cell.stage;
  }
  if (row.kernel == advice.runtime && cell.precision == advice.precision) span.style = TextStyle::highlighted;
  return span;
}

/// One line for each runtime, and one column for each precision.
void write_overview_table(Page& page, const MatrixCells& cells, const MatrixAdvice& advice) {
  std::vector<std::string> runtimes, precisions;
  for (const MatrixCell* cell : cells) {
    append_unique(runtimes, cell->row.kernel);
    append_unique(precisions, cell->precision);
  }
  Table table{{{"runtime", Table::Align::left}}};
  for (const std::string& precision : precisions) table.columns.push_back({precision, Table::Align::left});
  for (const std::string& runtime : runtimes) {
    TextLine& line = table.rows.emplace_back(table.columns.size());
    line.front() = {runtime, TextStyle::strong};
    for (const MatrixCell* cell : cells) {
      if (cell->row.kernel != runtime) continue;
      line[1 + std::ranges::find(precisions, cell->precision) - precisions.begin()] =
          format_overview_cell(*cell, advice);
    }
  }
  if (!table.rows.empty()) page.write_table(table);
}

std::string format_matrix_subtitle(const MatrixResults& matrix) {
  return matrix.device + " · speedups and errors are against eager fp32" +
         (matrix.max_error ? std::format(" · errors limited to {:g}", *matrix.max_error) : "");
}

void write_case_heading(Page& page, const MatrixResults& matrix, const std::string& case_name) {
  const std::string shapes = format_json_value(matrix.cases[case_name]);
  page.write_heading(
      {{matrix.cases.size() > 1 ? std::format("{} ({})", case_name, shapes) : shapes, TextStyle::strong}});
}

void write_text_items(Page& page, const std::vector<std::string>& texts) {
  if (!texts.empty()) page.start_paragraph();
  for (const std::string& text : texts) page.write_item({{text}});
}

/// The verdict counts, the advice, and what was written for Triton Inference Server.
void write_matrix_conclusion(Page& page, const MatrixResults& matrix) {
  std::map<Verdict, std::size_t> counts;
  for (const MatrixCell& cell : matrix.cells) ++counts[cell.row.verdict];
  page.write_heading({{std::format("{} in {:.0f} s", join_strings(format_verdict_counts(counts)), matrix.seconds),
                       get_exit_code(matrix) == exit_passed ? TextStyle::good : TextStyle::bad}});
  for (const std::string& line : matrix.advice.lines) {
    page.write_item({{line, &line == matrix.advice.lines.data() ? TextStyle::strong : TextStyle::plain}});
  }
  if (!matrix.models.empty()) {
    page.write_item({{std::format("Wrote {} for Triton Inference Server.", join_strings(matrix.models))}});
  }
  if (!matrix.model_error.empty()) {
    page.write_item({{"The advised model was not written: " + matrix.model_error, TextStyle::bad}});
  }
  if (!matrix.model_note.empty()) page.write_item({{matrix.model_note}});
}

/// For a terminal or Markdown: lists the remarks that all cases share once, and ends with the advice.
void write_matrix_summary(Page& page, const MatrixResults& matrix) {
  page.write_title({{matrix.name, TextStyle::strong}, {" · " + format_matrix_subtitle(matrix), TextStyle::faint}});
  OrderedGroups<std::string> remarks;
  for (const auto& item : matrix.cases.items()) {
    remarks[item.key()] = collect_cell_remarks(select_case_cells(matrix, item.key()), max_summary_fallbacks);
  }
  std::vector<std::string> shared_remarks = remarks.empty() ? std::vector<std::string>() : remarks.front().second;
  for (const auto& entry : remarks) {
    std::erase_if(shared_remarks, [&](const std::string& text) { return !std::ranges::contains(entry.second, text); });
  }
  for (auto& [case_name, case_remarks] : remarks) {
    write_case_heading(page, matrix, case_name);
    write_cell_table(page, select_case_cells(matrix, case_name));
    std::erase_if(case_remarks, [&](const std::string& text) { return std::ranges::contains(shared_remarks, text); });
    write_text_items(page, case_remarks);
  }
  if (!shared_remarks.empty())
    page.write_heading({{remarks.size() > 1 ? "In every case" : "Notes", TextStyle::strong}});
  for (const std::string& remark : shared_remarks) page.write_item({{remark}});
  write_matrix_conclusion(page, matrix);
}

/// For HTML: starts with the advice, and adds the overview tables, all fallbacks, tracebacks and package versions.
void write_matrix_details(Page& page, const MatrixResults& matrix) {
  page.write_title({{matrix.name}});
  page.write_item({{format_matrix_subtitle(matrix), TextStyle::faint}});
  write_matrix_conclusion(page, matrix);
  MatrixCells unsupported_cells;
  for (const auto& item : matrix.cases.items()) {
    MatrixCells cells = select_case_cells(matrix, item.key());
    write_case_heading(page, matrix, item.key());
    write_overview_table(page, cells, matrix.advice);
    write_cell_table(page, cells);
    const auto is_unsupported = [](const MatrixCell* cell) { return cell->row.verdict == Verdict::unsupported; };
    std::ranges::copy_if(cells, std::back_inserter(unsupported_cells), is_unsupported);
    std::erase_if(cells, is_unsupported);
    write_text_items(page, collect_cell_remarks(cells, all_fallbacks));
    for (const MatrixCell* cell : cells) {
      const std::vector<std::string> lines = format_failure_details(cell->row);
      if (lines.empty()) continue;
      page.write_item({{std::format("Details of {} at {}:", cell->row.kernel, cell->precision), TextStyle::faint}});
      page.write_block(lines);
    }
  }
  if (!unsupported_cells.empty()) page.write_heading({{"Unsupported cells"}});
  write_text_items(page, collect_cell_remarks(unsupported_cells, all_fallbacks));
  std::vector<std::string> versions;
  for (const auto& [name, version] : matrix.environment.items())
    versions.push_back(name + ' ' + format_json_value(version));
  page.write_heading({{"Environment"}});
  page.write_item({{join_strings(versions), TextStyle::faint}});
}

CsvRecord make_cell_csv_record(const MatrixCell& cell) {
  const Row& row = cell.row;
  return {{"case", cell.case_name},
          {"runtime", row.kernel},
          {"precision", cell.precision},
          {"verdict", row.verdict},
          {"stage", cell.stage},
          {"node", cell.node},
          {"max_error", to_json_or_null(cell.max_error)},
          {"relative_error", to_json_or_null(cell.relative_error)},
          {"error_ratio", to_json_or_null(row.error_ratio)},
          {"time_us", to_json_or_null(row.time_us)},
          {"host_us", row.timing ? to_json_or_null(row.timing->host_us) : Json()},
          {"baseline_time_us", to_json_or_null(row.baseline_time_us)},
          {"speedup", row.speedup ? Json(row.speedup->value) : Json()},
          {"speedup_low", row.speedup ? Json(row.speedup->low) : Json()},
          {"speedup_high", row.speedup ? Json(row.speedup->high) : Json()},
          {"build_s", to_json_or_null(cell.build_s)},
          {"size_bytes", to_json_or_null(cell.size_bytes)},
          {"memory_bytes", to_json_or_null(cell.memory_bytes)},
          {"fallbacks", format_fallbacks(cell, all_fallbacks)},
          {"emulated", cell.emulated},
          {"detail", format_failure_reason(row)},
          {"notes", join_strings(row.notes, "; ")}};
}

}  // namespace

std::string format_cell_failure(const MatrixCell& cell) {
  std::vector<std::string> location;
  if (!cell.stage.empty()) location.push_back("stage " + cell.stage);
  if (!cell.node.empty()) location.push_back("node " + cell.node);
  return (location.empty() ? "" : join_strings(location) + ": ") + get_first_line(cell.row.detail);
}

std::string format_cell_progress(const MatrixCell& cell) {
  const Row& row = cell.row;
  std::string text =
      std::format("{}: {} {}: {}", cell.case_name, row.kernel, cell.precision, get_verdict_name(row.verdict));
  if (row.verdict == Verdict::correct && row.speedup) text += ' ' + format_speedup(row).front().text;
  return make_printable(text);
}

void render_report(std::ostream& out, const MatrixResults& matrix, ReportFormat format, bool use_colour) {
  MatrixResults redacted = matrix;
  for (MatrixCell& cell : redacted.cells) remove_unverified_timing(cell.row);
  switch (format) {
    case ReportFormat::table:
      write_matrix_summary(*make_terminal_page(out, use_colour), redacted);
      break;
    case ReportFormat::markdown:
      write_matrix_summary(*make_markdown_page(out), redacted);
      break;
    case ReportFormat::json:
      out << dump_json(redacted, 2) << '\n';
      break;
    case ReportFormat::csv:
      write_csv_header(out, make_cell_csv_record({}));
      for (const MatrixCell& cell : redacted.cells) write_csv_values(out, make_cell_csv_record(cell));
      break;
    case ReportFormat::html:
      write_matrix_details(*make_html_page(out, redacted.name + " · kernelgate matrix"), redacted);
      break;
    case ReportFormat::junit:
      throw UsageError("a matrix has no 'junit' format; expected one of: table, json, csv, markdown, html");
  }
}

void write_reports(const std::filesystem::path& output_directory, const MatrixResults& matrix) {
  write_file(output_directory / "matrix.json",
             [&](std::ostream& out) { render_report(out, matrix, ReportFormat::json); });
  write_file(output_directory / "matrix.html",
             [&](std::ostream& out) { render_report(out, matrix, ReportFormat::html); });
}

}  // namespace kg
