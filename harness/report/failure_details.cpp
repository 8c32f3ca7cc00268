#include "harness/report/formats.h"
#include "support/error.h"
#include "support/formatting.h"
#include "support/suggest.h"
#include "support/text.h"

#include <format>

namespace kg {
namespace {

std::string format_element_value(const Json& value) {
  return value.is_number_float() ? std::format("{:.8g}", value.get<double>()) : format_json_value(value);
}

std::string format_failed_element(const FailedElement& element, const std::string& tensor) {
  std::vector<std::string> index;
  index.reserve(element.index.size());
  for (const std::int64_t position : element.index) index.push_back(std::to_string(position));
  std::string text = std::format("{}[{}] = {}", tensor, join_strings(index), format_element_value(element.candidate));
  if (!element.reference.is_null()) text += ", reference " + format_element_value(element.reference);
  if (!element.truth.is_null()) text += ", float64 " + format_element_value(element.truth);
  return text;
}

}  // namespace

std::string format_case(const Row& row) {
  const std::string axes = format_axes(row.axes);
  if (row.dtype.empty() && axes.empty()) return std::format("case {}", row.case_index);
  return std::format("case {} ({}{}{})", row.case_index, row.dtype, row.dtype.empty() || axes.empty() ? "" : " ", axes);
}

std::vector<std::string> format_failure_details(const Row& row) {
  std::vector<std::string> lines = split_lines(row.detail);
  if (!lines.empty()) lines.erase(lines.begin());
  if (row.failure) {
    const Failure& failure = *row.failure;
    if (!failure.pattern.empty()) {
      lines.push_back(std::format("where:  {}", failure.pattern));
      if (failure.failed > 0) lines.back() += std::format(" ({} of {} elements)", failure.failed, failure.elements);
    }
    for (const FailedElement& element : failure.worst) {
      lines.push_back((&element == failure.worst.data() ? "worst:  " : "        ") +
                      format_failed_element(element, failure.tensor));
    }
    if (!failure.hint.empty()) lines.push_back("hint:   " + failure.hint);
  }
  if (!row.replay.empty()) lines.push_back("replay: " + row.replay);
  return lines;
}

}  // namespace kg
