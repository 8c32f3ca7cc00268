#pragma once
// Decides whether a case can distinguish a correct kernel from an incorrect one.

#include "harness/rule/score.h"

namespace kg::rule {

/// Whether T has a value that does not round to nearly zero in the output's dtype.
[[nodiscard]] bool has_nonzero_output(const ReferenceSummary& output, const Format& format);

/// Whether a second run of the reference, scored against the first, differs by more than rounding can explain.
[[nodiscard]] bool is_random_reference(const Score& second_run, std::int64_t element_count);

/// Whether rms(E / s) is large enough to widen the bound noticeably, so that T must be shown to be the same function.
[[nodiscard]] bool is_suspect_reference_error(double rms_reference_error, const Format& format);

/// Whether a deliberately wrong output fails one trial by so much that later trials need not check it.
[[nodiscard]] bool is_mutant_rejected(const Score& mutant);

/// Whether an op with `element_count` results in total may be averaging over the rows of its inputs.
[[nodiscard]] bool is_reduced_output(std::int64_t element_count);

/// Whether regenerating one input changed the output by enough that a kernel which ignores that input would fail.
[[nodiscard]] bool is_sensitive_to_input(const Score& regenerated);

}  // namespace kg::rule
