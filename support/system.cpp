#include "support/system.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace kg {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

DescriptorPair make_pipe() {
  std::array<int, 2> ends{};
  check_system_call(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

DescriptorPair make_socket(int type) {
  std::array<int, 2> ends{};
  check_system_call(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "cannot make a socket");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string get_environment_variable(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

std::vector<char*> make_argv(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace kg
