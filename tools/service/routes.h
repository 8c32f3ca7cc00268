#pragma once
// The protocol's routes, with their authorization and responses.

#include "tools/service/admission.h"
#include "tools/service/callers.h"
#include "tools/service/http.h"

namespace kg::service {

struct ServiceComponents {
  CallerRegistry& callers;
  Store& store;
  Metrics& metrics;
  Queue& queue;
  Dispatcher& workers;
  ProblemInspector& inspector;
  Admission& admission;
};

class Routes {
 public:
  explicit Routes(const ServiceComponents& components) : components_(&components) {}

  /// Thread-safe. Converts every exception to an error response.
  [[nodiscard]] HttpReply handle_request(const HttpRequest& request);

 private:
  [[nodiscard]] HttpReply route_request(const HttpRequest& request);
  [[nodiscard]] Caller authenticate_caller(const HttpRequest& request) const;
  [[nodiscard]] HttpReply submit_evaluation(const HttpRequest& request);
  [[nodiscard]] HttpReply read_evaluation(const HttpRequest& request) const;
  [[nodiscard]] HttpReply report_readiness() const;

  const ServiceComponents* components_;
  std::atomic<int> long_poll_count_ = 0;
};

}  // namespace kg::service
