#include "tools/service/log.h"

#include <cstdio>

namespace kg::service {

// std::cerr would keep its error state, and drop all later messages, after one failed write to a full disk.
void log_message(const std::string& message) { (void)std::fputs(("kernelgate: " + message + '\n').c_str(), stderr); }

}  // namespace kg::service
