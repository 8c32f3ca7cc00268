#include "python/extension/interpreter.h"

#include "harness/device/device.h"
#include "harness/device/exceptions.h"
#include "registry/frame.h"
#include "support/error.h"

#include <array>

namespace kg::python {
namespace {

/// The exception that a signal handler raised, such as a test runner's timeout, while `Interrupted` unwinds the
/// pipeline.
thread_local PyObject* signal_handler_exception = nullptr;

void set_python_error(py::handle type, const std::string& message) {
  const auto size = static_cast<Py_ssize_t>(message.size());
  py::set_error(type, py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(message.data(), size, "replace")));
}

void set_kernelgate_error(const char* type, const std::exception& error) {
  set_python_error(py::module_::import("kernelgate._base.errors").attr(type), error.what());
}

}  // namespace

SharedObject make_shared_object(py::object object) {
  return {new py::object(std::move(object)), [](py::object* pointer) {
            const py::gil_scoped_acquire gil;
            delete pointer;
          }};
}

void rethrow_python_error(const py::error_already_set& error, ErrorSource error_source) {
  constexpr std::array kinds{"kernel", "problem", "usage"};
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  const py::object classify = py::module_::import("kernelgate._torch_support.exceptions").attr("classify_exception");
  const auto [kind, wrong_result_kind, message] =
      classify(error.value(), kinds.at(static_cast<std::size_t>(error_source)))
          .cast<std::tuple<std::string, std::string, std::string>>();
  if (kind == "interrupted") throw Interrupted();
  if (kind == "memory") C10_THROW_ERROR(OutOfMemoryError, message);
  if (kind == "wrong") throw WrongResult(wrong_result_kind, message);
  if (kind == "compile") throw CompileError(message);
  if (kind == "problem") throw ProblemError(message);
  if (kind == "unsupported") throw Unsupported(message);
  if (kind == "usage") throw UsageError(message);
  throw std::runtime_error(message);
}

void check_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() == 0) return;
  const py::error_already_set error;
  signal_handler_exception = error.value().inc_ref().ptr();
  throw Interrupted();
}

void register_exception_translator() {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Interrupted&) {
      const auto raised = py::reinterpret_steal<py::object>(std::exchange(signal_handler_exception, nullptr));
      raised ? py::set_error(py::type::of(raised), raised) : PyErr_SetNone(PyExc_KeyboardInterrupt);
    } catch (const UsageError& error) {
      set_kernelgate_error("UsageError", error);
    } catch (const ProblemError& error) {
      set_kernelgate_error("ProblemError", error);
    } catch (const DeviceError& error) {
      set_kernelgate_error("DeviceError", error);
    } catch (const c10::OutOfMemoryError& error) {
      set_python_error(py::module_::import("torch").attr("OutOfMemoryError"), get_error_message(error));
    } catch (const c10::Error& error) {
      set_python_error(PyExc_RuntimeError, get_error_message(error));
    }
  });
}

}  // namespace kg::python
