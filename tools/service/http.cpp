#include "tools/service/http.h"

#include "support/error.h"
#include "tools/service/api_error.h"
#include "tools/service/body.h"
#include "tools/service/log.h"

#include <httplib.h>

#include <cstring>
#include <format>
#include <semaphore>
#include <thread>
#include <utility>

namespace kg::service {
namespace {

// Closing a socket with unread data resets the connection, and the client would not receive the error response.
constexpr std::size_t max_discarded_bytes = 16 * max_body_bytes;

/// A long poll blocks its thread, so a fixed-size pool would be either too small or mostly idle.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  // `enqueue` returns void before cpp-httplib 0.15. Later releases return whether the connection was accepted.
  using EnqueueResult = decltype(std::declval<httplib::TaskQueue&>().enqueue({}));

  EnqueueResult enqueue(std::function<void()> serve_connection) override {
    free_slots_.acquire();
    while (true) {
      try {
        std::thread([this, serve_connection] {
          serve_connection();
          free_slots_.release();
        }).detach();
        return static_cast<EnqueueResult>(true);
      } catch (const std::system_error&) {
        // The system's thread limit is reached. Retry until another connection closes.
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  }

  void shutdown() override {
    for (int taken = 0; taken < HttpServer::max_connection_count; ++taken) free_slots_.acquire();
  }

 private:
  std::counting_semaphore<> free_slots_{HttpServer::max_connection_count};
};

class BodyReader {
 public:
  BodyReader(const httplib::Request& request, const httplib::ContentReader* reader)
      : reader_(request.has_header("Content-Length") || request.has_header("Transfer-Encoding") ? reader : nullptr) {}

  std::string read_text() {
    std::string text;
    const bool is_complete = consume_content(&text);
    if (size_ > max_body_bytes) throw make_body_too_large_error();
    if (!is_complete) throw ApiError(400, "INVALID_REQUEST", "request", "the body ended early");
    return text;
  }

  void discard_remainder() { consume_content(nullptr); }

 private:
  // Enforces `max_body_bytes` here, because the limit of older cpp-httplib releases ignores chunked bodies.
  bool consume_content(std::string* text) {
    if (reader_ == nullptr) return true;
    return (*std::exchange(reader_, nullptr))([&](const char* data, std::size_t size) {
      size_ += size;
      if (text != nullptr && size_ <= max_body_bytes) text->append(data, size);
      return size_ <= max_discarded_bytes;
    });
  }

  const httplib::ContentReader* reader_;
  std::size_t size_ = 0;
};

void handle_request(const HttpServer::Handler& handler, const httplib::Request& request, httplib::Response& response,
                    const httplib::ContentReader* reader, int parse_error_status = 0) {
  BodyReader body(request, reader);
  const auto get_header = [&](const std::string& name) {
    return request.has_header(name) ? std::optional(request.get_header_value(name)) : std::nullopt;
  };
  // The type of `request.params` differs between cpp-httplib releases, so it is accessed only through these methods.
  const auto get_query_parameter = [&](const std::string& name) {
    return request.has_param(name) ? std::optional(request.get_param_value(name)) : std::nullopt;
  };
  HttpReply reply = handler({request.method, request.path, get_query_parameter, get_header,
                             [&] { return body.read_text(); }, parse_error_status});
  body.discard_remainder();
  response.status = reply.status;
  for (const auto& [name, value] : reply.headers) response.set_header(name, value);
  response.set_header("Content-Type", reply.type);
  response.body = std::move(reply.body);
}

/// Removes the headers that would make cpp-httplib parse forms, decompress bodies, compress responses or serve ranges.
void disable_content_negotiation(const httplib::Request& request) {
  auto& editable = const_cast<httplib::Request&>(request);
  for (const char* name : {"Content-Type", "Content-Encoding", "Accept-Encoding"}) editable.headers.erase(name);
  editable.ranges.clear();
}

}  // namespace

class HttpServer::Listener : public httplib::Server {
 public:
  /// cpp-httplib's listen backlog is a compile-time constant, which is 5 in Debian's library.
  void increase_backlog() { ::listen(svr_sock_, SOMAXCONN); }
};

HttpServer::HttpServer(const std::string& host, int port) : listener_(std::make_unique<Listener>()), port_(port) {
  // Replaces cpp-httplib's default SO_REUSEPORT, which would let two servers bind the same port without an error.
  listener_->set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  listener_->set_tcp_nodelay(true);
  // Disables keep-alive, because an idle connection would occupy a thread.
  listener_->set_keep_alive_max_count(1);
  listener_->new_task_queue = [] { return new ThreadPerConnection; };
  errno = EADDRNOTAVAIL;
  if (port == 0) port_ = listener_->bind_to_any_port(host);
  if (port == 0 ? port_ < 0 : !listener_->bind_to_port(host, port)) {
    throw UsageError(std::format("cannot listen on {}:{}: {}", host, port, std::strerror(errno)));
  }
  listener_->increase_backlog();
}

HttpServer::~HttpServer() = default;

void HttpServer::start_listening(const Handler& handler) {
  using httplib::Request, httplib::Response;
  using Result = httplib::Server::HandlerResponse;
  listener_->set_pre_routing_handler([handler](const Request& request, Response& response) {
    disable_content_negotiation(request);
    if (request.method == "POST" || request.method == "PUT" || request.method == "PATCH") return Result::Unhandled;
    handle_request(handler, request, response, nullptr);
    return Result::Handled;
  });
  const auto handle_with_body = [handler](const Request& request, Response& response,
                                          const httplib::ContentReader& reader) {
    handle_request(handler, request, response, &reader);
  };
  const std::string any_path = R"([\s\S]*)";
  listener_->Post(any_path, handle_with_body).Put(any_path, handle_with_body).Patch(any_path, handle_with_body);
  listener_->set_error_handler(httplib::Server::Handler([handler](const Request& request, Response& response) {
    disable_content_negotiation(request);
    if (response.body.empty()) handle_request(handler, request, response, nullptr, response.status);
  }));
  std::thread([this] {
    listener_->listen_after_bind();
    log_message("the listening socket failed");
    std::_Exit(2);
  }).detach();
}

}  // namespace kg::service
