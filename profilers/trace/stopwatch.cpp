#include "profilers/trace/stopwatch.h"

#include <cstdlib>
#include <fstream>

namespace kg {

LoggedStep::~LoggedStep() {
  const char* path = std::getenv("KERNELGATE_TIMER_LOG");
  if (path == nullptr) return;
  const double elapsed = stopwatch_.get_elapsed_us();
  std::ofstream(path, std::ios::app) << name_ << '\t' << elapsed << '\n';
}

}  // namespace kg
