#include "harness/inputs/input_transforms.h"

#include "harness/device/bit_checks.h"
#include "harness/device/generators.h"
#include "harness/inputs/stress_transforms.h"
#include "harness/inputs/tensor_layout.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randperm.h>

#include <algorithm>
#include <cmath>
#include <ranges>

namespace kg {
namespace {

/// Replaces the tensor of `input` with a copy, which the caller may write to.
const at::Tensor& detach_values(InputTensor& input) { return input.values = clone_with_layout(input.values); }

/// Calls `modify(tensor, traits, index)` on a copy of each argument for which `is_selected(input, traits, index)`
/// holds.
bool modify_inputs(TrialInputs& inputs, const Variation& variation, auto is_selected, auto modify) {
  bool is_modified = false;
  for (std::size_t i = 0; i < inputs.arguments.size(); ++i) {
    const InputTraits& traits = variation.traits->inputs.at(i);
    if (!is_selected(inputs.arguments[i], traits, i)) continue;
    modify(detach_values(inputs.arguments[i]), traits, i);
    is_modified = true;
  }
  return is_modified;
}

bool scale_selected_inputs(TrialInputs& inputs, const Variation& variation, double factor, auto is_selected_index) {
  return modify_inputs(
      inputs, variation,
      [&](const InputTensor&, const InputTraits& traits, std::size_t index) {
        return traits.domain == ValueDomain::unbounded && is_selected_index(index);
      },
      [&](const at::Tensor& tensor, const InputTraits& traits, std::size_t) {
        // A captured tensor may already have large values. Its result should be no larger than that of N(0, 1).
        const double magnitude = std::max({-traits.range.low, traits.range.high, 8.0}) / 8;
        const double limited_factor = std::max(factor / std::exp2(std::ceil(std::log2(magnitude))), 1.0);
        clamp_to_finite(tensor.mul_(std::min(factor, limited_factor)));
      });
}

at::Tensor allocate_floats(const at::Tensor& like) {
  return at::empty(like.sizes(), like.options().dtype(like.scalar_type() == at::kDouble ? at::kDouble : at::kFloat));
}

at::Tensor draw_uniform(const at::Tensor& like, double low, double high, std::uint64_t seed) {
  return allocate_floats(like).uniform_(low, high, make_seeded_generator(like.device(), seed));
}

at::Tensor draw_normal(const at::Tensor& like, double mean, double deviation, std::uint64_t seed) {
  return allocate_floats(like).normal_(mean, deviation, make_seeded_generator(like.device(), seed));
}

/// Repeating the rows of sorted offsets or of a permutation would make the input invalid.
bool is_sorted_or_permutation(const at::Tensor& integers) {
  const at::Tensor flat = integers.flatten().to(at::kLong);
  const at::Tensor sorted = std::get<0>(flat.sort());
  return sorted.equal(flat) || sorted.diff().eq(1).all().item<bool>();
}

void redraw_values(const at::Tensor& tensor, const InputTraits& traits, std::uint64_t seed) {
  if (traits.domain == ValueDomain::unbounded) {
    tensor.copy_(draw_normal(tensor, traits.center, traits.scale, seed));
  } else if (traits.domain == ValueDomain::bounded) {
    const at::Tensor order =
        at::randperm(tensor.numel(), make_seeded_generator(tensor.device(), seed), tensor.options().dtype(at::kLong));
    tensor.copy_(tensor.take(order).view(tensor.sizes()));
  } else {
    const std::int64_t dimension = tensor.size(0) > 1 ? 0 : traits.row_dimension.value_or(0);
    const auto shift = static_cast<std::int64_t>(1 + seed % std::max<std::int64_t>(tensor.size(dimension) - 1, 1));
    view_as_bits(tensor).copy_(view_as_bits(tensor).roll(shift, dimension));
  }
}

/// Fills the last `count` elements, in row-major order.
void fill_last_elements(InputTensor& input, std::int64_t count, std::int64_t value) {
  const at::Tensor flat = input.values.flatten().clone();
  flat.slice(0, flat.numel() - std::max<std::int64_t>(count, 1)).fill_(value);
  detach_values(input).copy_(flat.view(input.values.sizes()));
}

/// False if the declared trials are sure to draw both ends of the input's stated range.
bool has_rare_range_ends(const InputTensor& input, const InputTraits& traits) {
  return traits.domain == ValueDomain::integers && traits.has_stated_range &&
         8 * (traits.range.high - traits.range.low) > static_cast<double>(input.values.numel());
}

at::Tensor draw_module_tensor(const ModuleTensor& tensor, StateGroup group, std::uint64_t seed) {
  const at::Tensor& values = tensor.values;
  if (is_negligible_vector(values) || (group == StateGroup::initial && !values.any().item<bool>())) {
    // A buffer or a scalar may have to be positive. A matrix gets the usual scale, so that activations keep theirs.
    if (tensor.role == TensorRole::buffer || values.numel() == 1) return draw_uniform(values, 0.25, 0.75, seed);
    const auto fan_in = static_cast<double>(values.squeeze().dim() > 1 ? values.numel() / values.size(0) : 1);
    return draw_normal(values, 0, 0.5 / std::sqrt(fan_in), seed);
  }
  const at::Tensor factors = draw_uniform(values, 0.5, 1.5, seed);
  // Trained normalization weights have both signs.
  const bool is_signed = group == StateGroup::initial && tensor.role == TensorRole::parameter;
  if (is_signed) factors.view(-1).slice(0, 3, std::nullopt, 8).neg_();
  return factors.mul_(values);
}

}  // namespace

void clamp_to_finite(const at::Tensor& tensor) {
  constexpr double max_float16_magnitude = 16376;
  // No variation comes near the maximum of another dtype.
  if (tensor.scalar_type() == at::kHalf) tensor.clamp_(-max_float16_magnitude, max_float16_magnitude);
}

bool scale_unbounded_inputs(TrialInputs& inputs, const Variation& variation, double factor) {
  return scale_selected_inputs(inputs, variation, factor, [](std::size_t) { return true; });
}

bool offset_first_input(TrialInputs& inputs, const Variation& variation, double offset) {
  bool is_found = false;
  return modify_inputs(
      inputs, variation,
      [&](const InputTensor& input, const InputTraits& traits, std::size_t) {
        return traits.domain == ValueDomain::unbounded && input.values.itemsize() >= 4 &&
               !std::exchange(is_found, true);
      },
      [&](const at::Tensor& tensor, const InputTraits& traits, std::size_t) { tensor.add_(offset * traits.scale); });
}

bool amplify_input(TrialInputs& inputs, const Variation& variation) {
  return scale_selected_inputs(inputs, variation, std::exp2(variation.selector.value_or(0)),
                               [&](std::size_t index) { return index == variation.input_index; });
}

bool attenuate_other_inputs(TrialInputs& inputs, const Variation& variation) {
  return scale_selected_inputs(inputs, variation, std::exp2(-variation.selector.value_or(0)),
                               [&](std::size_t index) { return index != variation.input_index; });
}

bool repeat_input_rows(TrialInputs& inputs, const Variation& variation) {
  const auto has_variable_rows = [](const InputTensor& input) { return !input.is_constant && input.values.dim() > 0; };
  std::int64_t row_count = 0;
  std::int64_t max_element_count = 0;
  for (const InputTensor& input : inputs.arguments) {
    if (!has_variable_rows(input) || input.values.numel() <= max_element_count) continue;
    max_element_count = input.values.numel();
    row_count = input.values.size(0);
  }
  if (row_count < 2) return false;
  const std::int64_t period = std::min(1 + variation.trial_index % 3, row_count);
  return modify_inputs(
      inputs, variation,
      [&](const InputTensor& input, const InputTraits& traits, std::size_t) {
        const at::Tensor& tensor = input.values;
        if (!has_variable_rows(input) || tensor.size(0) != row_count) return false;
        if (input.is_fixed && traits.domain == ValueDomain::restricted) return false;
        return !at::isIntegralType(tensor.scalar_type(), false) || !is_sorted_or_permutation(tensor);
      },
      [&](const at::Tensor& tensor, const InputTraits&, std::size_t) {
        const at::Tensor rows = at::arange(row_count, tensor.options().dtype(at::kLong));
        const bool is_cyclic = variation.trial_index % 2 == 0;
        const at::Tensor sources = is_cyclic ? rows.remainder_(period) : rows.mul_(period).div_(row_count, "trunc");
        // The offset gives each trial other rows of a fixed tensor.
        sources.add_(3 * variation.trial_index).remainder_(row_count);
        view_as_bits(tensor).copy_(view_as_bits(tensor).index_select(0, sources));
      });
}

bool redraw_fixed_inputs(TrialInputs& inputs, const Variation& variation) {
  const std::vector<InputTraits>& all_traits = variation.traits->inputs;
  const auto has_independent_values = [](const InputTraits& traits) {
    return traits.domain == ValueDomain::unbounded || traits.domain == ValueDomain::bounded;
  };
  const auto is_integer = [](const InputTensor& input) { return at::isIntegralType(input.values.scalar_type(), true); };
  // Several structured inputs may describe one another, as a block table and its lengths do.
  const bool has_other_variation = std::ranges::any_of(all_traits, has_independent_values);
  const bool has_several_integer_inputs = std::ranges::count_if(inputs.arguments, is_integer) > 1;
  return modify_inputs(
      inputs, variation,
      [&](const InputTensor& input, const InputTraits& traits, std::size_t) {
        if (!input.is_fixed) return false;
        if (has_independent_values(traits)) return true;
        if (traits.domain == ValueDomain::integers || traits.domain == ValueDomain::mask) {
          return !has_several_integer_inputs || !has_other_variation;
        }
        return traits.domain == ValueDomain::probabilities ||
               (traits.domain == ValueDomain::rows && !has_other_variation);
      },
      [&](const at::Tensor& tensor, const InputTraits& traits, std::size_t index) {
        if (tensor.dim() > 0)
          redraw_values(tensor, traits, variation.seed + (has_independent_values(traits) ? index : 0));
      });
}

bool write_balanced_signs(TrialInputs& inputs, const Variation& variation) {
  return modify_inputs(
      inputs, variation,
      [](const InputTensor& input, const InputTraits& traits, std::size_t) {
        return traits.domain == ValueDomain::unbounded && input.values.dim() > 0;
      },
      [&](const at::Tensor& tensor, const InputTraits&, std::size_t) {
        tensor.fill_(std::exp2(variation.trial_index)).slice(-1, 1, std::nullopt, 2).neg_();
      });
}

bool contract_inputs(TrialInputs& inputs, const Variation& variation) {
  const double factor = std::pow(0.89, variation.trial_index + 1);
  return modify_inputs(
      inputs, variation,
      [](const InputTensor&, const InputTraits& traits, std::size_t) {
        return traits.domain == ValueDomain::unbounded || traits.domain == ValueDomain::bounded;
      },
      [&](const at::Tensor& tensor, const InputTraits& traits, std::size_t) {
        const double origin = traits.domain == ValueDomain::bounded ? traits.range.low : 0;
        tensor.copy_(tensor.to(at::kDouble).mul(factor).add_(origin * (1 - factor)));
      });
}

bool transpose_output_gradients(TrialInputs& inputs, const Variation& /*variation*/) {
  bool is_modified = false;
  for (InputTensor& input : inputs.arguments) {
    if (!input.is_output_gradient || input.values.numel() < 2) continue;
    transpose_strides(input);
    if (input.values.is_contiguous()) add_stride_gaps(input);
    is_modified = true;
  }
  return is_modified;
}

bool expand_output_gradients(TrialInputs& inputs, const Variation& variation) {
  bool is_modified = false;
  for (InputTensor& input : inputs.arguments) {
    if (!input.is_output_gradient || input.values.numel() < 2) continue;
    // As after a sum over all dimensions, and then over the first.
    at::Tensor source = input.values;
    for (std::int64_t i = 0; i < (variation.trial_index % 2 == 0 ? source.dim() : 1); ++i)
      source = source.narrow(i, 0, 1);
    input.values = source.clone().expand(input.values.sizes());
    is_modified = true;
  }
  return is_modified;
}

bool write_nan_to_unread_elements(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  if (traits.domain != ValueDomain::unbounded || !variation.traits->usage.discards_elements) return false;
  const at::Tensor unread = variation.traits->probe->find_unread_elements(inputs, variation.input_index, traits.usage);
  if (unread.defined()) detach_values(inputs.arguments[variation.input_index]).masked_fill_(unread, NAN);
  return unread.defined();
}

bool widen_range_to_branches(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  const ReferenceUsage& usage = variation.traits->usage;
  if (traits.domain != ValueDomain::bounded || !traits.is_inferred || usage.untaken_branch_count == 0) return false;
  const auto [low, high] = traits.range;
  const double limit = std::max({std::abs(low), std::abs(high), 2 * usage.max_untaken_threshold});
  detach_values(inputs.arguments[variation.input_index]).sub_((low + high) / 2).mul_(2 * limit / (high - low));
  return variation.traits->probe->trace_usage(inputs, true).untaken_branch_count < usage.untaken_branch_count;
}

bool vary_uniform_input(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  if (traits.domain != ValueDomain::uniform || !traits.usage.is_read) return false;
  const at::Tensor& tensor = detach_values(inputs.arguments[variation.input_index]);
  // Values keep their sign, and stay below 1 if they were at most 1, as a variance and a probability require.
  tensor.copy_(draw_uniform(tensor, 0.25, 0.875, variation.seed).mul_(traits.center == 0 ? 1 : traits.center));
  return true;
}

bool add_mask_padding(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  InputTensor& input = inputs.arguments[variation.input_index];
  if (traits.domain != ValueDomain::mask || input.values.numel() < 2 || !input.values.all().item<bool>()) return false;
  at::Tensor padding = detach_values(input);
  if (traits.channel_dimension > 0) padding = padding.slice(0, 0, std::nullopt, 2);
  padding.slice(traits.channel_dimension, (padding.size(traits.channel_dimension) * 3 + 1) / 4).zero_();
  return true;
}

bool write_lowest_integer(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  InputTensor& input = inputs.arguments[variation.input_index];
  const auto [low, high] = traits.range;
  // Repeating any other value could make a scatter nondeterministic.
  const bool is_sentinel = traits.domain == ValueDomain::integers && traits.has_stated_range && low == -1;
  if (!is_sentinel && !has_rare_range_ends(input, traits)) return false;
  fill_last_elements(input, is_sentinel ? input.values.numel() / 4 : 1, static_cast<std::int64_t>(low));
  return true;
}

bool write_highest_integer(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  InputTensor& input = inputs.arguments[variation.input_index];
  if (!has_rare_range_ends(input, traits)) return false;
  fill_last_elements(input, 1, static_cast<std::int64_t>(traits.range.high) - 1);
  return true;
}

bool write_sentinel(TrialInputs& inputs, const Variation& variation) {
  const InputTraits& traits = variation.get_input_traits();
  InputTensor& input = inputs.arguments[variation.input_index];
  if (!traits.is_inferred || !traits.usage.sentinel || input.values.numel() < 2 ||
      !c10::isSignedType(input.values.scalar_type())) {
    return false;
  }
  fill_last_elements(input, input.values.numel() / 4, *traits.usage.sentinel);
  return true;
}

bool update_module_state(TrialInputs& inputs, const Variation& variation, StateGroup group) {
  const CaseTraits& traits = *variation.traits;
  for (const auto& [index, tensor] : std::views::enumerate(traits.module_state)) {
    if (traits.state_groups[index] != group || variation.selector.value_or(index) != index) continue;
    const at::Tensor values = draw_module_tensor(tensor, group, variation.seed + index);
    inputs.state_updates.push_back({tensor, values.to(tensor.values.scalar_type())});
  }
  return !inputs.state_updates.empty();
}

}  // namespace kg
