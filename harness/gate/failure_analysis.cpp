#include "harness/gate/failure_analysis.h"

#include "harness/device/bit_checks.h"
#include "harness/rule/failure_pattern.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <format>

namespace kg {
namespace {

// An output may have billions of failing elements, so masks are scanned in chunks, and only the values of the first
// `max_examined_count` failing elements are examined.
constexpr std::int64_t mask_chunk_size = 1 << 22;
constexpr std::int64_t max_examined_count = 1 << 22;
constexpr std::int64_t max_reported_count = 8;

at::Tensor find_true_positions(const at::Tensor& flat_mask, std::int64_t chunk_begin) {
  return flat_mask.slice(0, chunk_begin, chunk_begin + mask_chunk_size).nonzero().flatten().add_(chunk_begin);
}

struct MaskScan {
  rule::IndexSet indices;
  at::Tensor examined_positions;
};

MaskScan scan_mask(const at::Tensor& flat_mask) {
  rule::IndexSet indices{.size = flat_mask.numel()};
  std::vector<at::Tensor> chunks;
  for (std::int64_t begin = 0; begin < indices.size; begin += mask_chunk_size) {
    const at::Tensor positions = find_true_positions(flat_mask, begin);
    if (positions.numel() == 0) continue;
    if (indices.count == 0) indices.first = positions[0].item<std::int64_t>();
    indices.last = positions[-1].item<std::int64_t>();
    if (indices.count < max_examined_count) chunks.push_back(positions);
    indices.count += positions.numel();
  }
  const at::Tensor examined = at::cat(chunks);
  indices.is_evenly_spaced =
      indices.count > 1 && examined.diff().eq((indices.last - indices.first) / (indices.count - 1)).all().item<bool>();
  return {indices, examined};
}

std::optional<rule::FailingAxes> find_failing_axes(const at::Tensor& failing) {
  if (failing.dim() <= 1 || failing.size(-1) <= 1 || failing.size(-1) == failing.numel()) return std::nullopt;
  const at::Tensor matrix = failing.reshape({-1, failing.size(-1)});
  return rule::FailingAxes{.rows = scan_mask(matrix.any(1)).indices, .columns = scan_mask(matrix.any(0)).indices};
}

std::vector<std::string> make_failure_map(const at::Tensor& failing) {
  const std::int64_t column_count = failing.dim() == 0 ? 1 : failing.size(-1);
  const rule::FailureGrid grid{.row_count = failing.numel() / column_count, .column_count = column_count};
  const std::int64_t width = grid.get_width();
  const std::int64_t height = grid.get_height();
  const at::Tensor mask = failing.flatten();
  at::Tensor counts;
  for (std::int64_t begin = 0; begin < mask.numel(); begin += mask_chunk_size) {
    const at::Tensor positions = find_true_positions(mask, begin);
    const at::Tensor lines = positions.div(column_count, "trunc").mul_(height).div_(grid.row_count, "trunc");
    const at::Tensor cells = positions.fmod(column_count).mul_(width).div_(column_count, "trunc").add_(lines, width);
    const at::Tensor chunk_counts = cells.bincount({}, width * height).cpu();
    counts = counts.defined() ? counts + chunk_counts : chunk_counts;
  }
  return rule::format_failure_map(grid, std::span(counts.const_data_ptr<std::int64_t>(), counts.numel()));
}

bool is_filled_with(const at::Tensor& values, std::uint8_t byte) {
  return values.view(at::kByte).eq(byte).all().item<bool>();
}

std::optional<std::string> describe_values(const at::Tensor& candidates, const at::Tensor& truths) {
  if (candidates.isnan().all().item<bool>()) return "NaN";
  if (!candidates.isfinite().any().item<bool>()) return "NaN or infinite";
  if (!candidates.any().item<bool>()) return "zero";
  const auto factor = ((candidates * truths).sum() / truths.square().sum()).item<double>();
  const auto residual = ((candidates - factor * truths).norm() / (candidates - truths).norm()).item<double>();
  return rule::describe_scaling(factor, residual, candidates.numel());
}

Json make_json_number(const at::Tensor& element) {
  if (!element.is_floating_point()) return element.to(at::kLong).item<std::int64_t>();
  const auto value = element.to(at::kDouble).item<double>();
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

std::vector<std::int64_t> unravel_index(std::int64_t position, at::IntArrayRef shape) {
  std::vector<std::int64_t> index(shape.size());
  for (std::size_t i = shape.size(); i-- > 0; position /= shape[i]) index[i] = position % shape[i];
  return index;
}

}  // namespace

Failure analyze_failure(const FailedComparison& comparison) {
  const MaskScan scan = scan_mask(comparison.failing.flatten());
  Failure failure{.failed = scan.indices.count, .elements = scan.indices.size};
  failure.shape = comparison.failing.sizes().vec();
  failure.map = make_failure_map(comparison.failing);

  // Values are gathered as integers, since `index_select` does not support every dtype.
  const auto gather_examined = [&](const at::Tensor& tensor) {
    const at::ScalarType dtype = c10::toRealValueType(tensor.scalar_type());
    const at::Tensor bits = view_as_bits(tensor).flatten().index_select(0, scan.examined_positions);
    return bits.view(dtype == at::kBool ? at::kByte : dtype);
  };
  const at::Tensor candidates = gather_examined(comparison.candidate);
  const at::Tensor references = gather_examined(comparison.reference);
  const at::Tensor truths = gather_examined(comparison.truth);
  const at::Tensor wide_candidates = candidates.to(at::kDouble);
  const at::Tensor wide_truths = truths.to(at::kDouble);

  const bool is_unwritten = comparison.poison && is_filled_with(candidates, *comparison.poison);
  failure.kind = is_unwritten ? "unwritten" : "values";
  failure.pattern = rule::describe_failure_location(scan.indices, find_failing_axes(comparison.failing));
  if (const auto values = is_unwritten ? "never written" : describe_values(wide_candidates, wide_truths)) {
    failure.pattern += ": " + *values;
  }

  const at::Tensor errors = (wide_candidates - wide_truths).abs_().nan_to_num_(std::numeric_limits<double>::max());
  const at::Tensor worst = std::get<1>(errors.topk(std::min(max_reported_count, errors.numel())));
  const auto gather_worst = [&](const at::Tensor& values) {
    return view_as_bits(values).index_select(0, worst).cpu().view(values.scalar_type());
  };
  const at::Tensor positions = gather_worst(scan.examined_positions);
  const std::array values{gather_worst(candidates), gather_worst(references), gather_worst(truths)};
  for (std::int64_t i = 0; i < positions.numel(); ++i) {
    failure.worst.push_back({unravel_index(positions[i].item<std::int64_t>(), comparison.failing.sizes()),
                             make_json_number(values[0][i]), make_json_number(values[1][i]),
                             make_json_number(values[2][i])});
  }
  return failure;
}

std::string format_failure(const Failure& failure, std::string_view description) {
  return std::format("{}: {} of {} {} {} ({})", failure.tensor, failure.failed, failure.elements,
                     failure.elements == 1 ? "element" : "elements", description, failure.pattern);
}

}  // namespace kg
