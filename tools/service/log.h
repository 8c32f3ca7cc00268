#pragma once
// The server's log.

#include <string>

namespace kg::service {

/// Writes one line to standard error. Lines from concurrent threads are not interleaved.
void log_message(const std::string& message);

}  // namespace kg::service
