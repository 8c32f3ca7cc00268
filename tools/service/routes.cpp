#include "tools/service/routes.h"

#include "tools/service/api_error.h"
#include "tools/service/digest.h"
#include "tools/service/log.h"
#include "tools/service/openapi.h"
#include "tools/service/provenance.h"
#include "tools/service/strings.h"

#include <strings.h>

#include <charconv>
#include <format>

namespace kg::service {
namespace {

constexpr std::string_view evaluation_prefix = "/evaluations/";
// Above this number of long polls, submissions are answered immediately, which keeps connections free for other
// requests.
constexpr int max_long_poll_count = HttpServer::max_connection_count * 2 / 3;

HttpReply make_json_reply(const Json& json) { return {.body = dump_json(json)}; }

void require_scope(const Caller& caller, const std::string& scope) {
  if (!caller.has_scope(scope)) throw ApiError(403, "FORBIDDEN", "auth", "this token lacks the scope " + scope);
}

double parse_wait_seconds(const HttpRequest& request) {
  const std::optional<std::string> parameter = request.get_query_parameter("wait_seconds");
  if (!parameter) return 0;
  const std::string& text = *parameter;
  double seconds = -1;
  const char* end = text.data() + text.size();
  const bool is_number = std::from_chars(text.data(), end, seconds).ptr == end;
  if (is_number && seconds >= 0 && seconds <= 60) return seconds;
  throw make_invalid_request_error("wait_seconds: expected a number from 0 to 60");
}

Submission read_submission(const HttpRequest& request, const Caller& caller) {
  const std::optional<std::string> key = request.get_header("Idempotency-Key");
  const std::optional<std::string> session = request.get_header("X-Session-ID");
  if (key && !is_visible_ascii(*key, 128)) {
    throw make_invalid_request_error("Idempotency-Key: expected 1 to 128 printable ASCII characters, without spaces");
  }
  if (session && !is_valid_name(*session, 128))
    throw make_invalid_request_error("X-Session-ID: expected 1 to 128 letters, digits and ._:-");
  return {caller.id, key.value_or(""), session.value_or(""), read_request(request.path.substr(1), request.read_body())};
}

ApiError translate_current_exception() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const StoreError& error) {
    log_message(error.what());
    return {503, "QUEUE_UNAVAILABLE", "queue", "the service cannot use its store"};
  } catch (const std::exception& error) {
    log_message(std::format("internal error: {}", error.what()));
    return {500, "INTERNAL", "storage", "internal error"};
  }
}

}  // namespace

HttpReply Routes::handle_request(const HttpRequest& request) {
  std::string id = request.get_header("X-Request-ID").value_or("");
  if (!is_valid_name(id, 64)) id = "rq_" + generate_random_hex(32);
  HttpReply reply;
  try {
    reply = route_request(request);
  } catch (const std::exception&) {
    const ApiError error = translate_current_exception();
    components_->metrics.count_error(error.code);
    reply = make_json_reply({{"schema_version", schema_version},
                             {"request_id", id},
                             {"error", make_error_object(error.code, error.phase, "", error.what())}});
    reply.status = error.status;
    if (error.status == 401) reply.headers["WWW-Authenticate"] = "Bearer";
    if (error.status == 429 || error.status == 503) reply.headers["Retry-After"] = "1";
  }
  reply.headers["X-Request-ID"] = id;
  reply.headers["X-Content-Type-Options"] = "nosniff";
  reply.headers["Cache-Control"] = "no-store";
  return reply;
}

HttpReply Routes::route_request(const HttpRequest& request) {
  const std::string& path = request.path;
  // Recent cpp-httplib releases reject a body above their own, much higher, size limit.
  if (request.parse_error_status == 413) throw make_body_too_large_error();
  if (request.parse_error_status != 0)
    throw ApiError(400, "INVALID_REQUEST", "request", "this is not a well-formed HTTP request");
  if (request.method == "POST") {
    if (path == "/evaluations" || path == "/verify" || path == "/benchmark" || path == "/profile")
      return submit_evaluation(request);
  } else if (request.method == "GET") {
    if (path == "/livez") return make_json_reply({{"status", "ok"}});
    if (path.starts_with(evaluation_prefix)) return read_evaluation(request);
    if (path == "/readyz" || path == "/health") return report_readiness();
    if (path == "/openapi.json") return {.body = get_openapi_document()};
    if (path == "/docs") return {.body = make_openapi_page(), .type = "text/html; charset=utf-8"};
    if (path == "/version") {
      (void)authenticate_caller(request);
      Json version = make_version_reply();
      version["workers"] = components_->workers.describe_workers();
      return make_json_reply(version);
    }
    if (path == "/internal/metrics") {
      require_scope(authenticate_caller(request), "observer:read");
      return {.body = components_->metrics.format_text(components_->store.count_by_state(),
                                                       components_->workers.count_workers_by_state()),
              .type = "application/openmetrics-text; version=1.0.0; charset=utf-8"};
    }
  }
  throw make_not_found_error("no such route; GET /docs lists them");
}

Caller Routes::authenticate_caller(const HttpRequest& request) const {
  constexpr std::string_view scheme = "Bearer ";
  const std::string header = request.get_header("Authorization").value_or("");
  if (strncasecmp(header.c_str(), scheme.data(), scheme.size()) == 0) {
    if (std::optional<Caller> caller = components_->callers.find_by_token(header.substr(scheme.size())))
      return std::move(*caller);
  }
  throw ApiError(401, "UNAUTHENTICATED", "auth", "the bearer token is missing, unknown or revoked");
}

HttpReply Routes::report_readiness() const {
  if (!components_->store.is_writable()) throw StoreError("the store is not writable");
  if (!components_->workers.has_live_worker() || !components_->inspector.is_live())
    throw make_not_ready_error("no worker is ready");
  return make_json_reply({{"ready", true}});
}

HttpReply Routes::submit_evaluation(const HttpRequest& request) {
  const Caller caller = authenticate_caller(request);
  require_scope(caller, "trial:submit");
  AdmissionResult admitted;
  double wait_seconds = 0;
  try {
    wait_seconds = parse_wait_seconds(request);
    admitted = components_->admission.admit_submission(read_submission(request, caller));
  } catch (...) {
    components_->metrics.count_admission("rejected", caller.caller_class);
    throw;
  }
  components_->metrics.count_admission(admitted.is_new ? "accepted" : "replayed", caller.caller_class);

  Evaluation& evaluation = admitted.evaluation;
  if (wait_seconds > 0 && !evaluation.is_terminal()) {
    const auto decrement_count = [](std::atomic<int>* count) { --*count; };
    const std::unique_ptr<std::atomic<int>, decltype(decrement_count)> count_guard(&long_poll_count_);
    if (++long_poll_count_ <= max_long_poll_count) {
      evaluation = components_->queue.wait_until_finished(evaluation.id, wait_seconds).value_or(evaluation);
    }
  }
  HttpReply reply = make_json_reply(make_resource(evaluation));
  reply.headers["Location"] = std::format("{}{}", evaluation_prefix, evaluation.id);
  if (evaluation.is_terminal()) return reply;
  reply.status = 202;
  reply.headers["Retry-After"] = "1";
  return reply;
}

HttpReply Routes::read_evaluation(const HttpRequest& request) const {
  const Caller caller = authenticate_caller(request);
  const bool is_observer = caller.has_scope("observer:read");
  if (!is_observer) require_scope(caller, "trial:read");
  const std::string rest = request.path.substr(evaluation_prefix.size());
  const std::string id = rest.substr(0, rest.find('/'));
  const std::string part = rest.substr(id.size());
  const std::optional<Evaluation> evaluation =
      is_evaluation_id(id) ? components_->store.find_evaluation(id) : std::nullopt;
  if (!evaluation || (!is_observer && evaluation->caller != caller.id))
    throw make_not_found_error("no such evaluation");

  if (part == "/trace") {
    std::optional<std::string> trace = components_->store.find_trace(id);
    if (!trace) throw make_not_found_error("this evaluation has no trace; only the profile check produces one");
    return {.body = std::move(*trace), .headers = {{"Content-Disposition", "attachment; filename=\"trace.json\""}}};
  }
  if (!part.empty() && part != "/progress") throw make_not_found_error("no such route; GET /docs lists them");
  HttpReply reply = make_json_reply(part.empty() ? make_resource(*evaluation) : make_progress(*evaluation));
  if (!evaluation->is_terminal()) reply.headers["Retry-After"] = "1";
  return reply;
}

}  // namespace kg::service
