#pragma once
// Serves openapi.json, which is embedded at build time.

#include <string>

namespace kg::service {

[[nodiscard]] std::string get_openapi_document();
/// Returns a self-contained HTML page that lists the routes.
[[nodiscard]] std::string make_openapi_page();

}  // namespace kg::service
