#pragma once

#include "support/json.h"

#include <iosfwd>
#include <utility>
#include <vector>

namespace kg {

/// The title and the value of each column. A null value is an empty field.
using CsvRecord = std::vector<std::pair<std::string, Json>>;

/// Writes the titles of `record` as one line.
void write_csv_header(std::ostream& out, const CsvRecord& record);
/// Writes the values of `record` as one line. Text is escaped so that no spreadsheet evaluates it.
void write_csv_values(std::ostream& out, const CsvRecord& record);

}  // namespace kg
