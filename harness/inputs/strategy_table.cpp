#include "harness/inputs/input_strategy.h"
#include "harness/inputs/input_transforms.h"
#include "harness/inputs/stress_transforms.h"

#include <algorithm>
#include <array>

namespace kg {
namespace {

template <void (*Transform)(InputTensor&)>
bool transform_each_argument(TrialInputs& inputs, const Variation& /*variation*/) {
  std::ranges::for_each(inputs.arguments, Transform);
  return true;
}

template <int Exponent>
bool scale_by_power_of_two(TrialInputs& inputs, const Variation& variation) {
  return scale_unbounded_inputs(inputs, variation, std::exp2(Exponent));
}

template <StateGroup Group>
bool update_state_group(TrialInputs& inputs, const Variation& variation) {
  return update_module_state(inputs, variation, Group);
}

template <PatternAxis Axis>
bool apply_all_patterns(TrialInputs& inputs, const Variation& variation) {
  std::vector<const ValuePattern*> patterns;
  for (const InputStrategy& strategy : get_input_strategies()) {
    if (strategy.pattern != nullptr && strategy.pattern->axis == Axis) patterns.push_back(strategy.pattern);
  }
  return apply_patterns(patterns, inputs, variation);
}

InputStrategy make_pattern_strategy(std::string_view name, const ValuePattern& pattern, std::string_view description,
                                    std::string_view assumption, Waiver waiver = Waiver::range) {
  return {.name = name,
          .description = description,
          .assumption = assumption,
          .scope = StrategyScope::on_demand,
          .policy = pattern.axis == PatternAxis::rows ? rule::varied_rows_policy : rule::varied_values_policy,
          .waiver = waiver,
          .pattern = &pattern};
}

// The gate reports a kernel's first failure in this order.
const std::array input_strategies{
    InputStrategy{.description = "the declared inputs", .tier = StrategyTier::declared, .policy = rule::strict_policy},
    InputStrategy{.name = "redrawn",
                  .description = "other values in the fixed inputs",
                  .assumption = "the fixed inputs never change",
                  .policy = rule::strict_policy,
                  .transform_inputs = redraw_fixed_inputs},
    InputStrategy{.name = "large",
                  .description = "the inputs × 32",
                  .assumption = "its inputs are small",
                  .waiver = Waiver::range,
                  .transform_inputs = scale_by_power_of_two<5>},
    InputStrategy{.name = "small",
                  .description = "the inputs ÷ 1024",
                  .assumption = "its inputs are not tiny",
                  .policy = rule::small_input_policy,
                  .transform_inputs = scale_by_power_of_two<-10>},
    InputStrategy{.name = "transposed-gradient",
                  .description = "a transposed output gradient",
                  .assumption = "the output gradient is contiguous",
                  .transform_inputs = transpose_output_gradients},
    InputStrategy{.name = "expanded-gradient",
                  .description = "an expanded output gradient",
                  .assumption = "the output gradient has no stride of 0",
                  .waiver = Waiver::clobbered_gradient,
                  .transform_inputs = expand_output_gradients,
                  .trial_count = 2},
    InputStrategy{.name = "nonuniform",
                  .description = "different values in the elements of {}",
                  .assumption = "{} keeps its uniform value",
                  .scope = StrategyScope::each_input,
                  .policy = rule::strict_policy,
                  .transform_inputs = vary_uniform_input},
    InputStrategy{.name = "padded-mask",
                  .description = "zeros at the end of rows of {}",
                  .assumption = "{} is all ones",
                  .scope = StrategyScope::each_input,
                  .policy = rule::strict_policy,
                  .transform_inputs = add_mask_padding},
    InputStrategy{.name = "lowest-integer",
                  .description = "the lowest value of its range in {}",
                  .assumption = "{} never has that value",
                  .scope = StrategyScope::each_input,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::range,
                  .transform_inputs = write_lowest_integer},
    InputStrategy{.name = "highest-integer",
                  .description = "the highest value of its range in {}",
                  .assumption = "{} never has that value",
                  .scope = StrategyScope::each_input,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::range,
                  .transform_inputs = write_highest_integer},
    InputStrategy{.name = "sentinel",
                  .description = "the sentinel that the reference handles in {}",
                  .assumption = "{} has no sentinel",
                  .scope = StrategyScope::each_input,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::range,
                  .transform_inputs = write_sentinel},
    InputStrategy{.name = "other-branch",
                  .description = "values in {} that reach another branch of the reference",
                  .assumption = "{} stays within its generated range",
                  .scope = StrategyScope::each_input,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::range,
                  .transform_inputs = widen_range_to_branches},
    InputStrategy{.name = "unread-nan",
                  .description = "NaN in the elements of {} that the reference does not read",
                  .assumption = "all of {} is finite",
                  .scope = StrategyScope::each_input,
                  .waiver = Waiver::finite_inputs,
                  .transform_inputs = write_nan_to_unread_elements},

    // These two only screen. If a kernel differs from the reference on one, the gate runs its patterns one by one.
    InputStrategy{.name = "special-rows",
                  .description = "special rows in {}",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::varied_rows_policy,
                  .transform_inputs = apply_all_patterns<PatternAxis::rows>},
    InputStrategy{.name = "special-channels",
                  .description = "special channels in {}",
                  .scope = StrategyScope::on_demand,
                  .transform_inputs = apply_all_patterns<PatternAxis::channels>},
    make_pattern_strategy("zero-rows", zero_rows, "a row of zeros in {}", "no row of {} is zero", Waiver::none),
    make_pattern_strategy("flat-rows", flat_rows, "a row of equal values in {}", "no row of {} is constant",
                          Waiver::none),
    make_pattern_strategy("raised-rows", raised_rows, "a row offset by 32 standard deviations in {}",
                          "the rows of {} have a mean near 0"),
    make_pattern_strategy("lowered-rows", lowered_rows, "a row offset by -32 standard deviations in {}",
                          "the rows of {} have a mean near 0"),
    make_pattern_strategy("peaked-rows", peaked_rows, "a logit of 370 in {}", "the logits in {} are small"),
    make_pattern_strategy("masked-prefixes", masked_prefixes, "a row that starts with a run of -inf in {}",
                          "all of {} is finite", Waiver::finite_inputs),
    make_pattern_strategy("masked-suffixes", masked_suffixes, "a row that ends with a run of -inf in {}",
                          "all of {} is finite", Waiver::finite_inputs),
    make_pattern_strategy("low-end-rows", low_end_rows, "a row at the low end of the range in {}",
                          "{} stays away from that end"),
    make_pattern_strategy("high-end-rows", high_end_rows, "a row at the high end of the range in {}",
                          "{} stays away from that end"),
    make_pattern_strategy("peaked-probabilities", peaked_probabilities, "a peaked distribution in {}",
                          "no probability in {} is near 0 or 1", Waiver::none),
    make_pattern_strategy("flat-probabilities", flat_probabilities, "a uniform distribution in {}",
                          "the probabilities in {} differ", Waiver::none),
    make_pattern_strategy("outlier-channel", outlier_channel, "a channel × 1000 in {}", "{} has no outliers"),
    make_pattern_strategy("offset-channel", offset_channel, "a channel offset by 32 standard deviations in {}",
                          "the channels of {} have a mean near 0"),
    make_pattern_strategy("zero-channel", zero_channel, "a channel of zeros in {}", "no channel of {} is zero",
                          Waiver::none),
    make_pattern_strategy("low-end-channel", low_end_channel, "a channel at the low end of the range in {}",
                          "{} stays away from that end"),
    make_pattern_strategy("high-end-channel", high_end_channel, "a channel at the high end of the range in {}",
                          "{} stays away from that end"),

    InputStrategy{.name = "initial-weights",
                  .description = "new values in {}",
                  .assumption = "the initial values of {} never change",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::frozen_weights,
                  .transform_inputs = update_state_group<StateGroup::initial>},
    InputStrategy{.name = "trained-weights",
                  .description = "an in-place update of {}",
                  .assumption = "training never updates {}",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::frozen_weights,
                  .transform_inputs = update_state_group<StateGroup::trained>},
    InputStrategy{.name = "frozen-weights",
                  .description = "an in-place update of {}",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .waiver = Waiver::frozen_weights,
                  .transform_inputs = update_state_group<StateGroup::frozen>},

    // For an input that barely affects the results.
    InputStrategy{.name = "amplified",
                  .description = "{} scaled up until it affects the result",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .transform_inputs = amplify_input},
    InputStrategy{.name = "attenuated",
                  .description = "the other inputs scaled down until {} affects the result",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .transform_inputs = attenuate_other_inputs},
    InputStrategy{.name = "repeated",
                  .description = "the rows of the inputs repeated",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::repeated_rows_policy,
                  .transform_inputs = repeat_input_rows,
                  .trial_count = 12},

    // To confirm a bias.
    InputStrategy{.name = "signs",
                  .description = "rows of +1 and -1",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .transform_inputs = write_balanced_signs},
    InputStrategy{.name = "contracted",
                  .description = "slightly smaller inputs",
                  .scope = StrategyScope::on_demand,
                  .policy = rule::strict_policy,
                  .transform_inputs = contract_inputs},

    InputStrategy{.name = "edge-sizes",
                  .description = "one axis set to 0, 1, a prime, or a value next to a tile size",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .resize_case = make_edge_size_cases},
    InputStrategy{.name = "transposed",
                  .description = "column-major inputs",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .transform_inputs = transform_each_argument<transpose_strides>,
                  .requires_strides = true},
    InputStrategy{.name = "sliced",
                  .description = "gaps between the elements of the inputs",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .transform_inputs = transform_each_argument<add_stride_gaps>,
                  .requires_strides = true},
    InputStrategy{.name = "unaligned",
                  .description = "inputs offset by one element from an aligned address",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .transform_inputs = transform_each_argument<misalign_storage>},
    InputStrategy{.name = "negative-infinity",
                  .description = "-inf in the inputs",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .transform_inputs = transform_each_argument<insert_negative_infinity>},
    InputStrategy{.name = "nan",
                  .description = "NaN in the inputs",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .transform_inputs = transform_each_argument<insert_nan>},
    InputStrategy{.name = "subnormal",
                  .description = "subnormal values in the inputs",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .transform_inputs = transform_each_argument<insert_subnormal>},
    InputStrategy{
        .name = "huge-offset",
        .description = "an input offset by 10,000 standard deviations",
        .tier = StrategyTier::stress,
        .transform_inputs = [](TrialInputs& inputs,
                               const Variation& variation) { return offset_first_input(inputs, variation, 1e4); }},
    InputStrategy{.name = "huge-values",
                  .description = "the inputs × 1024",
                  .tier = StrategyTier::stress,
                  .transform_inputs = scale_by_power_of_two<10>},
    InputStrategy{.name = "over-2^31-elements",
                  .description = "a tensor of more than 2^31 elements",
                  .tier = StrategyTier::stress,
                  .policy = rule::strict_policy,
                  .resize_case = make_int32_overflow_cases,
                  .is_memory_limited = true},
};

}  // namespace

std::span<const InputStrategy> get_input_strategies() { return input_strategies; }

}  // namespace kg
