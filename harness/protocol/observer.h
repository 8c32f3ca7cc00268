#pragma once

#include "harness/protocol/row.h"
#include "harness/protocol/stage.h"

namespace kg {

/// Receives the pipeline's events. A worker forwards them to the driver, and the Python API collects the rows.
class Observer {
 public:
  virtual ~Observer() = default;
  /// Announces that the code of `kernels` runs next. It is also the heartbeat. May throw Interrupted.
  virtual void enter_stage(Stage stage, const std::vector<std::string>& kernels, const std::string& trial) = 0;
  virtual void report_row(Row row) = 0;
};

}  // namespace kg
