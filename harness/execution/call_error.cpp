#include "harness/execution/call_error.h"

#include "harness/device/exceptions.h"
#include "registry/frame.h"
#include "support/error.h"

namespace kg {

CallError make_call_error(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Interrupted&) {
    throw;
  } catch (const CallFailure& failure) {
    return failure.error();
  } catch (const WrongResult& error) {
    return {ErrorKind::wrong_result, error.what(), error.kind, error.tensor};
  } catch (const Unsupported& error) {
    return {ErrorKind::unsupported, error.what()};
  } catch (const CompileError& error) {
    return {ErrorKind::compile_error, error.what()};
  } catch (const ProblemError& error) {
    return {ErrorKind::invalid_problem, error.what()};
  } catch (const HarnessError& error) {
    return {ErrorKind::harness_error, error.what()};
  } catch (const std::exception& error) {
    return {is_out_of_memory(error) ? ErrorKind::out_of_memory : ErrorKind::exception, get_error_message(error)};
  } catch (...) {
    return {ErrorKind::exception, "threw something that is not a std::exception"};
  }
}

void rethrow_as_kernel_failure(KernelId kernel_id) {
  CallError error = make_call_error(std::current_exception());
  error.kernel_id = kernel_id;
  throw CallFailure(std::move(error));
}

}  // namespace kg
