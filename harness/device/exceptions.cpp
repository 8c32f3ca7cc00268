#include "harness/device/exceptions.h"

#include "registry/frame.h"
#include "support/error.h"

namespace kg {

std::string get_error_message(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

bool is_out_of_memory(const std::exception& error) {
  // Torch's CPU allocator throws a plain c10::Error.
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         get_error_message(error).contains("DefaultCPUAllocator: can't allocate memory");
}

void rethrow_as_problem(const std::string& context) {
  try {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const ProblemError&) {
    throw;
  } catch (const Unsupported&) {
    throw;
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) throw;
    throw ProblemError(context + ": " + get_error_message(error));
  } catch (...) {
    throw ProblemError(context + ": the exception does not derive from std::exception");
  }
}

}  // namespace kg
