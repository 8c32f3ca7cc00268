#pragma once

#include <chrono>

namespace kg {

class Stopwatch {
 public:
  [[nodiscard]] double get_elapsed_us() const {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// If KERNELGATE_TIMER_LOG is set, the destructor appends "name<tab>lifetime in microseconds" to that file.
class LoggedStep {
 public:
  explicit LoggedStep(const char* name) : name_(name) {}
  ~LoggedStep();
  LoggedStep(const LoggedStep&) = delete;
  LoggedStep& operator=(const LoggedStep&) = delete;

 private:
  const char* name_;
  Stopwatch stopwatch_;
};

}  // namespace kg
