#include "python/extension/table.h"

#include "harness/report/page.h"

#include <sstream>

namespace kg::python {

std::string format_table(const std::vector<std::string>& titles, const std::vector<std::vector<std::string>>& rows) {
  Table table;
  for (const std::string& title : titles) table.columns.push_back({title, Table::Align::left});
  for (const std::vector<std::string>& cells : rows) {
    TextLine& line = table.rows.emplace_back(titles.size());
    for (std::size_t i = 0; i < titles.size(); ++i) line[i].text = cells.at(i);
  }
  std::ostringstream text;
  make_terminal_page(text, false)->write_table(table);
  return text.str();
}

}  // namespace kg::python
