#include "harness/inputs/resized_cases.h"

#include "support/error.h"
#include "support/expression.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <format>

namespace kg {
namespace {

/// Returns the axes that determine a tensor's size and that a workload may set.
std::vector<std::string> find_size_axes(const Case& workload) {
  const OpDef& op = *workload.op;
  std::vector<std::string> referenced_names;
  const auto add_names = [&](const std::string& expression) {
    for (const std::string& name : find_expression_names(expression)) referenced_names.push_back(name);
  };
  for (const std::vector<TensorDef>* tensors : {&op.inputs, &op.outputs}) {
    for (const TensorDef& tensor : *tensors) std::ranges::for_each(tensor.shape, add_names);
  }
  for (const AxisDef& axis : op.axes) {
    if (!axis.expression.empty()) add_names(axis.expression);
  }
  std::vector<std::string> size_axes;
  for (const auto& [name, value] : workload.axes) {
    const auto declared = std::ranges::find(op.axes, name, &AxisDef::name);
    const bool is_declared = declared != op.axes.end();
    // In a problem file, an axis with a default is a constant that kernels may rely on.
    const bool is_fixed = is_declared && (!declared->expression.empty() || (op.make_inputs && declared->default_value));
    const bool is_size = std::ranges::contains(referenced_names, name) || (op.make_inputs && is_declared);
    if (is_size && !is_fixed && std::holds_alternative<std::int64_t>(value)) size_axes.push_back(name);
  }
  return size_axes;
}

struct ResizeResult {
  Case workload;
  MemoryFootprint footprint;
};

/// Returns std::nullopt if an expression of the op is invalid for `size`.
std::optional<ResizeResult> resize_axis(const Case& base, const MemoryFootprint& base_footprint,
                                        const std::string& axis, std::int64_t size) {
  AxisValues axes = base.axes;
  Value& value = std::ranges::find(axes, axis, &AxisValues::value_type::first)->second;
  const double growth = static_cast<double>(size) / std::max(1.0, static_cast<double>(std::get<std::int64_t>(value)));
  value = size;
  ResizeResult result{base, {base_footprint.max_element_count * growth, base_footprint.bytes * growth}};
  try {
    result.workload.resolve_axes(axes);
    if (!base.op->make_inputs) {
      const MemoryFootprint declared = compute_declared_footprint(result.workload);
      // An open op does not declare its outputs, so they are assumed to grow in proportion to its inputs.
      result.footprint = {declared.max_element_count, declared.bytes * base_footprint.bytes /
                                                          std::max(1.0, compute_declared_footprint(base).bytes)};
    }
    return result;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

}  // namespace

std::shared_ptr<const OpDef> convert_literal_sizes_to_axes(Case& workload) {
  if (!workload.op->open || workload.op->make_inputs) return nullptr;
  auto op = std::make_shared<OpDef>(*workload.op);
  workload.op = op.get();
  std::vector<std::string> fixed_sizes{"0", "1"};
  for (const TensorDef& input : op->inputs) {
    if (input.factory) fixed_sizes.insert(fixed_sizes.end(), input.shape.begin(), input.shape.end());
  }
  for (TensorDef& input : op->inputs) {
    for (std::string& size : input.shape) {
      const bool is_literal =
          std::ranges::all_of(size, [](unsigned char character) { return std::isdigit(character) != 0; });
      if (!is_literal || std::ranges::contains(fixed_sizes, size)) continue;
      const std::int64_t value = std::stoll(size);
      size.insert(0, "size_");
      if (!std::ranges::contains(workload.axes, size, &AxisValues::value_type::first)) {
        workload.axes.emplace_back(size, value);
      }
    }
  }
  return op;
}

std::vector<ResizedCase> make_edge_size_cases(const Case& base, const MemoryFootprint& footprint) {
  const double max_bytes = std::max(2 * footprint.bytes, 0x1p28);
  std::vector<ResizedCase> cases;
  for (const std::string& axis : find_size_axes(base)) {
    for (const std::int64_t size : {0, 1, 7, 33, 127, 257, 1023, 4099}) {
      std::optional<ResizeResult> resized = resize_axis(base, footprint, axis, size);
      if (!resized || resized->footprint.bytes > max_bytes) continue;
      cases.push_back({.name = std::format("{}={}", axis, size), .workload = std::move(resized->workload)});
    }
  }
  return cases;
}

std::vector<ResizedCase> make_int32_overflow_cases(const Case& base, const MemoryFootprint& footprint) {
  constexpr double target_element_count = 0x1.01p31;
  const double growth = target_element_count / std::max(footprint.max_element_count, 1.0);
  for (const std::string& axis : find_size_axes(base)) {
    const auto base_size = static_cast<double>(std::get<std::int64_t>(base.get_axis(axis)));
    // The axis may be one or two dimensions of the largest tensor.
    for (const double power : {1.0, 0.5}) {
      const double size = std::ceil(std::max(base_size, 1.0) * std::pow(growth, power));
      const std::optional<ResizeResult> resized = resize_axis(base, footprint, axis, static_cast<std::int64_t>(size));
      if (!resized) continue;
      const double element_count = resized->footprint.max_element_count;
      if (element_count < target_element_count || element_count > 2 * target_element_count) continue;
      // On a CPU the case takes minutes, which exceeds the default timeout.
      if (base.device == cpu) return {{.workload = resized->workload, .skip_reason = "tried only on a GPU"}};
      return {{.workload = resized->workload,
               .skip_reason = check_memory_capacity(resized->footprint.bytes, cuda).error_or("")}};
    }
  }
  return {};
}

}  // namespace kg
