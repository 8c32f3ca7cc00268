#include "tools/service/timestamp.h"

#include <chrono>
#include <format>

namespace kg::service {

UnixMilliseconds get_unix_milliseconds() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(since_epoch).count();
}

Json format_timestamp(UnixMilliseconds instant) {
  if (instant == 0) return nullptr;
  return std::format("{:%FT%TZ}", std::chrono::sys_time<std::chrono::milliseconds>(std::chrono::milliseconds(instant)));
}

}  // namespace kg::service
