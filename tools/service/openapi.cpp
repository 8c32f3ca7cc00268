#include "tools/service/openapi.h"

#include "support/error.h"
#include "support/formatting.h"

namespace kg::service {

std::string get_openapi_document() {
  return
#include "openapi.json.inc"

#include <format>
      ;
}

std::string make_openapi_page() {
  const Json document = Json::parse(get_openapi_document());
  std::string page =
      "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>kernelgate</title>"
      "<style>body{font-family:sans-serif;margin:2em}td{padding:.2em 1em .2em 0}"
      "td:first-child{text-transform:uppercase}</style><h1>kernelgate's evaluation service</h1>"
      "<p><a href=\"openapi.json\">openapi.json</a> describes every field.</p><table>";
  for (const auto& path : document["paths"].items()) {
    for (const auto& operation : path.value().items()) {
      page += std::format("<tr><td>{}<td><code>{}</code><td>{}", operation.key(), escape_xml(path.key()),
                          escape_xml(operation.value()["summary"]));
    }
  }
  return page + "</table></html>\n";
}

}  // namespace kg::service
