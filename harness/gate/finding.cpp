#include "harness/gate/finding.h"

#include "harness/execution/call_error.h"

#include <algorithm>
#include <utility>

namespace kg {
namespace {

Verdict get_verdict(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::unsupported:
    case ErrorKind::out_of_memory:
      return Verdict::unsupported;
    case ErrorKind::compile_error:
      return Verdict::compile_error;
    case ErrorKind::wrong_result:
      return Verdict::wrong;
    case ErrorKind::invalid_problem:
      return Verdict::invalid_problem;
    case ErrorKind::harness_error:
      return Verdict::harness_error;
    case ErrorKind::exception:
      return Verdict::crashed;
  }
  std::unreachable();
}

}  // namespace

void Finding::add_note(const std::string& text) {
  if (!std::ranges::contains(notes, text)) notes.push_back(text);
}

void Finding::record_error(const std::exception_ptr& exception, const std::string& trial_name) {
  error_ratio = max_abs_error = rounding_error = std::nullopt;
  waiver = Waiver::none;
  failure.reset();
  try {
    std::rethrow_exception(exception);
  } catch (const Rejection& rejection) {
    verdict = Verdict::wrong;
    detail = rejection.what();
    failure = rejection.failure;
    error_ratio = rejection.error_ratio;
    max_abs_error = rejection.max_abs_error;
    if (rejection.error_ratio) rounding_error = rejection.mean_error;
  } catch (...) {
    const CallError error = make_call_error(exception);
    verdict = get_verdict(error.kind);
    detail = error.kind == ErrorKind::out_of_memory ? "does not fit the device: " + error.message : error.message;
    if (verdict == Verdict::wrong) failure = Failure{.kind = error.failure_kind, .tensor = error.tensor_name};
    if (verdict == Verdict::crashed) failure = Failure{.kind = "exception"};
  }
  if (failure && failure->trial.empty()) failure->trial = trial_name;
}

}  // namespace kg
