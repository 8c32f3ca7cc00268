#include "harness/report/html.h"

#include "harness/report/assets.h"
#include "support/formatting.h"

#include <streambuf>

namespace kg {
namespace {

/// Escapes each '<' of a JSON text, so that the text cannot end its script element. JSON has '<' only inside strings,
/// where the Unicode escape is equivalent.
class ScriptEscapingBuffer final : public std::streambuf {
 public:
  explicit ScriptEscapingBuffer(std::ostream& out) : out_(out) {}

 protected:
  std::streamsize xsputn(const char* text, std::streamsize size) override {
    std::string_view json(text, size);
    for (std::size_t next = json.find('<'); next != std::string_view::npos; next = json.find('<')) {
      out_ << json.substr(0, next) << "\\u003c";
      json.remove_prefix(next + 1);
    }
    out_ << json;
    return size;
  }

  int_type overflow(int_type character) override {
    const char byte = traits_type::to_char_type(character);
    xsputn(&byte, 1);
    return character;
  }

 private:
  std::ostream& out_;
};

void write_json_element(std::ostream& out, const char* id, const JsonWriter& write_content) {
  out << R"(<script type="application/json" id=")" << id << "\">";
  ScriptEscapingBuffer text(out);
  std::ostream json(&text);
  write_content(json);
  out << "</script>\n";
}

// `render_report` removes the times of every kernel that did not pass the gate.
JsonWriter make_json_writer(const auto& content) {
  return [&content](std::ostream& out) { render_report(out, content, ReportFormat::json); };
}

}  // namespace

void write_html_head(std::ostream& out, const std::string& title) {
  out << assets::head << "<title>" << escape_xml(title) << "</title>\n<style>\n" << assets::style << "</style>\n";
}

void write_html(std::ostream& out, const HtmlReport& report) {
  write_html_head(out, "kernelgate");
  out << assets::body;
  if (report.results != nullptr) write_json_element(out, "results-data", make_json_writer(*report.results));
  if (report.comparison != nullptr) write_json_element(out, "comparison-data", make_json_writer(*report.comparison));
  if (report.history) write_json_element(out, "history-data", report.history);
  out << "<script>\n" << assets::script << "</script>\n";
}

}  // namespace kg
