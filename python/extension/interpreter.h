#pragma once
// Calling Python from a pipeline that runs without the GIL.

#include <pybind11/pybind11.h>

#include <memory>

namespace kg::python {

namespace py = pybind11;

/// A Python object that may be copied and destroyed without the GIL.
using SharedObject = std::shared_ptr<py::object>;

[[nodiscard]] SharedObject make_shared_object(py::object object);

/// The code that an ordinary Python exception is attributed to.
enum class ErrorSource : std::uint8_t { kernel, problem, usage };

/// Throws the C++ exception that corresponds to `error`, with the traceback in its message. Requires the GIL.
[[noreturn]] void rethrow_python_error(const py::error_already_set& error, ErrorSource error_source);

/// Runs `body` with the GIL. Converts a Python exception with `rethrow_python_error`.
template <typename Body>
auto call_with_gil(ErrorSource error_source, const Body& body) {
  const py::gil_scoped_acquire gil;
  try {
    return body();
  } catch (const py::error_already_set& error) {
    rethrow_python_error(error, error_source);
  }
}

/// Runs Python's signal handlers. If one raises an exception, such as KeyboardInterrupt, throws `Interrupted`, which
/// unwinds the pipeline and is translated back to that exception.
void check_signals();

/// Translates kernelgate's C++ exceptions to the types in kernelgate/_base/errors.py.
void register_exception_translator();

}  // namespace kg::python
