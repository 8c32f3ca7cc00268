#pragma once
// The HTTP server. It is independent of the routes, and is the only user of cpp-httplib.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace kg::service {

struct HttpRequest {
  std::string method, path;
  /// These return the first value of `name`, or std::nullopt if it is absent.
  std::function<std::optional<std::string>(const std::string& name)> get_query_parameter, get_header;
  /// Reads the body. Call it at most once. Throws ApiError. If it is not called, the body is discarded without being
  /// stored.
  std::function<std::string()> read_body;
  /// Nonzero if cpp-httplib rejected the request with this status. The other members may then be incomplete.
  int parse_error_status = 0;
};

struct HttpReply {
  int status = 200;
  std::string body;
  std::string type = "application/json";
  std::map<std::string, std::string> headers;
};

class HttpServer {
 public:
  using Handler = std::function<HttpReply(const HttpRequest&)>;

  /// Each connection has a thread. cpp-httplib may use `select`, which supports only descriptors below 1024.
  static constexpr int max_connection_count = 900;

  /// Binds the socket. If `port` is 0, selects any free port. Throws UsageError.
  HttpServer(const std::string& host, int port);
  ~HttpServer();
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  [[nodiscard]] int get_port() const { return port_; }
  /// Calls `handler` from connection threads until the process exits. `handler` must not throw.
  void start_listening(const Handler& handler);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
  int port_;
};

}  // namespace kg::service
