#include "harness/inputs/value_patterns.h"

#include "harness/inputs/input_transforms.h"
#include "harness/inputs/tensor_layout.h"

#include <algorithm>
#include <cmath>

namespace kg {
namespace {

constexpr std::int64_t slot_count = 8;

// The largest magnitudes that were measured in pretrained models. Offsets are in standard deviations.
constexpr double outlier_factor = 1000;
constexpr double max_offset = 32;
constexpr double lowest_logit_mean = -130;
constexpr double logit_deviation = 4;
constexpr double highest_logit = 370;

bool is_unbounded(const InputTraits& input) { return input.domain == ValueDomain::unbounded; }
bool is_bounded(const InputTraits& input) { return input.domain == ValueDomain::bounded; }
bool is_probabilities(const InputTraits& input) { return input.domain == ValueDomain::probabilities; }
bool is_logits(const InputTraits& input) { return is_unbounded(input) && input.usage.logit_dimension; }
bool has_distinct_channels(const InputTraits& input) { return input.row_dimension != input.channel_dimension; }
bool is_unbounded_matrix(const InputTraits& input) {
  return is_unbounded(input) && input.row_dimension && has_distinct_channels(input);
}
bool is_bounded_with_channels(const InputTraits& input) { return is_bounded(input) && has_distinct_channels(input); }
bool contains_zero(const InputTraits& input) {
  return is_unbounded(input) || (is_bounded(input) && input.range.low < 0 && input.range.high > 0);
}
/// A range around zero is how a workload says that its rows have no offset.
bool is_one_signed(const InputTraits& input) { return is_bounded(input) && !contains_zero(input); }

void write_zeros(const at::Tensor& slice, const InputTraits& /*input*/) { slice.zero_(); }

/// A power of two below 1, whose sums are exact: a correct one-pass variance of a large constant may be negative.
void write_constant(const at::Tensor& slice, const InputTraits& input) {
  slice.fill_(std::min(0.5, std::exp2(std::floor(std::log2(input.scale)))));
}

void add_offset(const at::Tensor& slice, const InputTraits& input) {
  clamp_to_finite(slice.add_(max_offset * input.scale - input.center));
}

/// exp underflows on these values, unless the maximum is subtracted.
void subtract_offset(const at::Tensor& slice, const InputTraits& input) {
  const double unit = input.usage.logit_dimension ? 1 : input.scale;
  const double factor = logit_deviation * unit / input.scale;
  clamp_to_finite(slice.mul_(factor).add_(lowest_logit_mean * unit - factor * input.center));
}

void write_peak(const at::Tensor& slice, const InputTraits& input) {
  const std::int64_t size = slice.size(input.channel_dimension);
  slice.select(input.channel_dimension, size * 5 / 6).fill_(highest_logit);
}

template <bool IsPrefix>
void write_negative_infinity(const at::Tensor& slice, const InputTraits& input) {
  const std::int64_t size = slice.size(input.channel_dimension);
  const std::int64_t masked_count = size * 15 / 16;
  slice.narrow(input.channel_dimension, IsPrefix ? 0 : size - masked_count, masked_count).fill_(-INFINITY);
}

void scale_to_outliers(const at::Tensor& slice, const InputTraits& input) {
  // The channel of a captured tensor may already be an outlier.
  const double limit = 5 * input.scale + std::abs(input.center);
  clamp_to_finite(slice.clamp_(-limit, limit).mul_(outlier_factor));
}

template <bool IsLowEnd>
void compress_towards_end(const at::Tensor& slice, const InputTraits& input) {
  const auto [low, high] = input.range;
  const double end = IsLowEnd ? low : high;
  // Limits the offset of the compressed values to `max_offset` standard deviations.
  const double factor = std::clamp(std::sqrt(12) * std::abs(end) / max_offset / (high - low), 0x1p-6, 1.0);
  const at::Tensor compressed = slice.to(at::kDouble).mul(factor).add_(end * (1 - factor)).to(slice.scalar_type());
  const at::Tensor wide = compressed.to(at::kDouble);
  slice.copy_(compressed.where(wide.gt(low).logical_and_(wide.lt(high)), slice));
}

void sharpen_probabilities(const at::Tensor& slice, const InputTraits& input) {
  slice.copy_(slice.to(at::kFloat).log().mul_(4).softmax(input.channel_dimension));
}

void flatten_probabilities(const at::Tensor& slice, const InputTraits& input) {
  slice.fill_(1 / static_cast<double>(slice.size(input.channel_dimension)));
}

std::optional<std::int64_t> get_pattern_dimension(PatternAxis axis, const at::Tensor& tensor,
                                                  const InputTraits& input) {
  if (axis == PatternAxis::rows) return input.row_dimension;
  return tensor.dim() > 0 ? std::optional(input.channel_dimension) : std::nullopt;
}

std::int64_t get_slice_count(PatternAxis axis, const at::Tensor& tensor, const InputTraits& input) {
  const std::optional<std::int64_t> dimension = get_pattern_dimension(axis, tensor, input);
  return dimension ? tensor.size(*dimension) : 1;
}

}  // namespace

constexpr ValuePattern zero_rows{PatternAxis::rows, 3, contains_zero, write_zeros};
constexpr ValuePattern flat_rows{PatternAxis::rows, 2, is_unbounded, write_constant};
constexpr ValuePattern raised_rows{PatternAxis::rows, 0, is_unbounded, add_offset};
constexpr ValuePattern lowered_rows{PatternAxis::rows, 1, is_unbounded, subtract_offset};
constexpr ValuePattern peaked_rows{PatternAxis::rows, 4, is_logits, write_peak};
constexpr ValuePattern masked_prefixes{PatternAxis::rows, 5, is_logits, write_negative_infinity<true>};
constexpr ValuePattern masked_suffixes{PatternAxis::rows, 6, is_logits, write_negative_infinity<false>};
constexpr ValuePattern low_end_rows{PatternAxis::rows, 0, is_one_signed, compress_towards_end<true>};
constexpr ValuePattern high_end_rows{PatternAxis::rows, 1, is_one_signed, compress_towards_end<false>};
constexpr ValuePattern peaked_probabilities{PatternAxis::rows, 0, is_probabilities, sharpen_probabilities};
constexpr ValuePattern flat_probabilities{PatternAxis::rows, 1, is_probabilities, flatten_probabilities};
constexpr ValuePattern outlier_channel{PatternAxis::channels, 1, is_unbounded, scale_to_outliers};
constexpr ValuePattern offset_channel{PatternAxis::channels, 2, is_unbounded_matrix, add_offset};
constexpr ValuePattern zero_channel{PatternAxis::channels, 3, is_unbounded_matrix, write_zeros};
constexpr ValuePattern low_end_channel{PatternAxis::channels, 1, is_bounded_with_channels, compress_towards_end<true>};
constexpr ValuePattern high_end_channel{PatternAxis::channels, 2, is_bounded_with_channels,
                                        compress_towards_end<false>};

IndexRange get_pattern_range(const ValuePattern& pattern, const at::Tensor& tensor, const InputTraits& input) {
  const std::int64_t count = get_slice_count(pattern.axis, tensor, input);
  const std::int64_t width = pattern.axis == PatternAxis::rows ? std::max<std::int64_t>(count / 16, 1) : 1;
  const std::int64_t end = count - pattern.slot * width % count;
  return {end - width, end};
}

bool has_room_for_patterns(PatternAxis axis, const at::Tensor& tensor, const InputTraits& input) {
  const bool needs_all_slots = axis == PatternAxis::rows && is_logits(input);
  return get_slice_count(axis, tensor, input) >= (needs_all_slots ? slot_count : slot_count / 2);
}

bool apply_patterns(std::span<const ValuePattern* const> patterns, TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  at::Tensor& tensor = inputs.arguments.at(variation.input_index).values;
  if (tensor.numel() < 2 || tensor.dim() <= std::max(traits.channel_dimension, traits.row_dimension.value_or(0))) {
    return false;
  }
  bool is_modified = false;
  for (const ValuePattern* pattern : patterns) {
    if (!pattern->is_applicable(traits)) continue;
    IndexRange range = get_pattern_range(*pattern, tensor, traits);
    if (variation.selector) range = {*variation.selector, *variation.selector + 1};
    if (range.begin < 0 || range.end > get_slice_count(pattern->axis, tensor, traits)) return false;
    if (!std::exchange(is_modified, true)) tensor = clone_with_layout(tensor);
    const std::optional<std::int64_t> dimension = get_pattern_dimension(pattern->axis, tensor, traits);
    pattern->write_values(dimension ? tensor.slice(*dimension, range.begin, range.end) : tensor, traits);
  }
  return is_modified;
}

}  // namespace kg
