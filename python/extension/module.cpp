// kernelgate._core. Its interface is declared for Python in kernelgate/_core.pyi.

#include "harness/build/toolchain.h"
#include "harness/device/device.h"
#include "harness/inputs/input_generator.h"
#include "python/extension/execution.h"
#include "python/extension/matrix.h"
#include "python/extension/suite_conversion.h"
#include "python/extension/table.h"
#include "python/extension/tensors.h"
#include "python/extension/worker_host.h"
#include "python/extension/worker_pool_binding.h"
#include "support/expression.h"
#include "support/files.h"
#include "support/suggest.h"

#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

namespace kg::python {
namespace {

using Numbers = std::map<std::string, std::variant<std::int64_t, double>, std::less<>>;

NameLookup make_name_lookup(const Numbers& numbers) {
  return [&numbers](std::string_view name) -> std::optional<long double> {
    const auto found = numbers.find(name);
    if (found == numbers.end()) return std::nullopt;
    return std::visit([](auto number) { return static_cast<long double>(number); }, found->second);
  };
}

py::object generate_python_tensor(std::vector<std::int64_t> shape, const std::string& dtype,
                                  const std::string& distribution, double first, double second,
                                  const std::string& device, std::uint64_t seed) {
  const TensorRecipe recipe{TensorLayout::make_dense(std::move(shape), to_scalar_type(require_dtype(dtype))),
                            require_distribution(distribution), first, second};
  return wrap_tensor(generate_random_tensor(recipe, at::Device(device), seed));
}

}  // namespace
}  // namespace kg::python

PYBIND11_MODULE(_core, module) {
  using namespace kg;
  using namespace kg::python;
  register_exception_translator();

  module.def("evaluate_expression", [](std::string_view text, const Numbers& names) {
    return evaluate_expression(text, make_name_lookup(names));
  });
  module.def("evaluate_integer_expression", [](std::string_view text, const Numbers& names) {
    return evaluate_integer_expression(text, make_name_lookup(names));
  });
  module.def("find_expression_names", find_expression_names);
  module.def("find_cuda_host_compiler", find_cuda_host_compiler);
  module.def("format_table", format_table);
  module.def("read_file", [](const std::filesystem::path& path) { return py::bytes(read_file(path)); });
  module.def("format_suggestion", suggest_name);
  module.def("find_nearest_name", find_nearest_name);
  module.def("normalize_dtype_name", [](const std::string& spelling) { return get_name(require_dtype(spelling)); });
  module.def("normalize_precision_name",
             [](const std::string& spelling) { return get_name(require_precision(spelling)); });
  module.def("get_assumption_names", get_assumption_names);
  module.def("make_random_tensor", generate_python_tensor);
  module.def("require_healthy_device", [](const std::string& device) {
    if (!is_device_healthy(open_device(device)))
      throw DeviceError("The device has a sticky CUDA error from an earlier call.");
  });
  module.attr("is_cuda_build") = KG_WITH_CUDA != 0;

  module.def("run_in_process", run_in_process);
  bind_worker_pool(module);
  module.def("report_stage", report_stage);
  module.def("serve_worker", run_python_host);
  module.def("serve_sandbox", run_sandbox_host);
  module.def("render_results", render_results);
  module.def("write_reports", write_results);
  bind_matrix(module);
}
