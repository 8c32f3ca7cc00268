#include "harness/report/page.h"
#include "tools/cli/commands.h"
#include "tools/cli/session.h"

#include <iostream>

namespace kg {

ExitCode execute_doctor(const Arguments& arguments) {
  Session session(arguments);
  session.get_progress().set_status("checking");
  const Json checks = session.get_pool().acquire_worker()->run_diagnostics();
  session.get_progress().hide_line();

  constexpr auto left = Table::Align::left;
  Table grid{{{"check", left}, {"status", left}, {"detail", left}}};
  bool failed = false;
  for (const Json& check : checks) {
    const std::string status = check.value("status", "failed");
    failed = failed || status == "failed";
    TextSpan mark{"! " + status, TextStyle::warning};
    if (status == "ok") mark = {"✓ ok", TextStyle::good};
    if (status == "failed") mark = {"✗ failed", TextStyle::bad};
    grid.rows.push_back({{check.value("name", "")}, mark, {check.value("detail", "")}});
  }
  if (arguments.format == ReportFormat::json) {
    std::cout << dump_json({{"format", results_format}, {"checks", checks}}, 1) << '\n';
  } else {
    const auto page = make_terminal_page(std::cout, is_colour_enabled());
    page->write_title({{"kernelgate " KG_VERSION, TextStyle::strong}});
    page->write_table(grid);
  }
  return failed ? exit_bad_input : exit_passed;
}

}  // namespace kg
