#pragma once
// The transforms of the input strategies, other than value patterns. Each `bool` function is an `InputTransform`.

#include "harness/inputs/variation.h"

namespace kg {

/// Limits the magnitudes in `tensor` to a quarter of its dtype's maximum, in place.
void clamp_to_finite(const at::Tensor& tensor);

// All inputs at once.

/// Multiplies the unbounded arguments by `factor`.
bool scale_unbounded_inputs(TrialInputs& inputs, const Variation& variation, double factor);
/// Adds `offset` standard deviations to the first unbounded argument that has at least 32 bits.
bool offset_first_input(TrialInputs& inputs, const Variation& variation, double offset);
/// Repeats a few rows of each argument whose row count is that of the largest one, so that a reduction cannot average
/// an argument away. Even trials cycle through the rows, which detects a kernel that pairs the wrong rows of two
/// arguments. Odd trials repeat each in a block, which detects one that skips part of the batch.
bool repeat_input_rows(TrialInputs& inputs, const Variation& variation);
/// Gives the example tensors other values of their domains.
bool redraw_fixed_inputs(TrialInputs& inputs, const Variation& variation);
/// Alternates +1 and -1 along each row of the unbounded arguments, so that their sums are exact in any order.
bool write_balanced_signs(TrialInputs& inputs, const Variation& variation);
/// Moves the unbounded and bounded arguments towards zero or the low end, which changes how their results round.
bool contract_inputs(TrialInputs& inputs, const Variation& variation);
bool transpose_output_gradients(TrialInputs& inputs, const Variation& variation);
bool expand_output_gradients(TrialInputs& inputs, const Variation& variation);

// The input `variation.input_index`.

/// Multiplies the input by 2^selector.
bool amplify_input(TrialInputs& inputs, const Variation& variation);
/// Divides the other unbounded arguments by 2^selector.
bool attenuate_other_inputs(TrialInputs& inputs, const Variation& variation);
bool write_nan_to_unread_elements(TrialInputs& inputs, const Variation& variation);
/// Spreads a factory's bounded values over both signs, if the reference then takes a branch that it did not take.
bool widen_range_to_branches(TrialInputs& inputs, const Variation& variation);
bool vary_uniform_input(TrialInputs& inputs, const Variation& variation);
/// Clears the end of each second row of a mask that is all ones.
bool add_mask_padding(TrialInputs& inputs, const Variation& variation);
bool write_lowest_integer(TrialInputs& inputs, const Variation& variation);
bool write_highest_integer(TrialInputs& inputs, const Variation& variation);
bool write_sentinel(TrialInputs& inputs, const Variation& variation);

/// Gives new values to the reference's parameters and buffers in `group`, or only to the one of index `selector`.
bool update_module_state(TrialInputs& inputs, const Variation& variation, StateGroup group);

}  // namespace kg
