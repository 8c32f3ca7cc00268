#pragma once
// System calls, file descriptors and the environment.

#include "support/error.h"

#include <cerrno>
#include <cstring>
#include <format>
#include <utility>
#include <vector>

namespace kg {

/// Returns `result`, or if it is negative throws HarnessError with `step` and the message for `errno`.
template <typename Result>
Result check_system_call(Result result, std::string_view step) {
  if (result < 0) throw HarnessError(std::format("{}: {}", step, std::strerror(errno)));
  return result;
}

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// Both ends close on exec. Of a socket, either may read and write.
struct DescriptorPair {
  Descriptor reader, writer;
};

[[nodiscard]] DescriptorPair make_pipe();
[[nodiscard]] DescriptorPair make_socket(int type);

/// Returns `fallback` if the variable `name` is unset or empty.
[[nodiscard]] std::string get_environment_variable(const char* name, const std::string& fallback = "");

/// A null-terminated `argv` or `envp` array that points into `strings`.
[[nodiscard]] std::vector<char*> make_argv(std::vector<std::string>& strings);

}  // namespace kg
