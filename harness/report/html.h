#pragma once
// report.html: one self-contained file, whose script draws the JSON embedded in it.

#include "harness/report/render.h"

#include <functional>

namespace kg {

using JsonWriter = std::function<void(std::ostream&)>;

struct HtmlReport {
  const Results* results = nullptr;
  const Comparison* comparison = nullptr;
  JsonWriter history;  ///< Empty, or the result of `make_timelines_writer`.
};

/// Writes the doctype, the content security policy, `title` and the style sheet, with which every HTML page starts.
void write_html_head(std::ostream& out, const std::string& title);

void write_html(std::ostream& out, const HtmlReport& report);

}  // namespace kg
