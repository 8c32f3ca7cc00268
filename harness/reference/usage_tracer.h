#pragma once

#include "harness/device/interceptor.h"
#include "harness/inputs/case_traits.h"

#include <set>
#include <unordered_map>

namespace kg {

/// An interceptor that records how a reference uses its arguments. It changes no result.
class UsageTracer {
 public:
  UsageTracer(std::vector<InputTensor> arguments, bool traces_branches);

  void operator()(InterceptedOp& op);

  [[nodiscard]] const ReferenceUsage& get_usage() const { return usage_; }

 private:
  /// The arguments whose values a tensor holds, apart from casts, rearrangement, scaling, offsets and masks.
  struct Origin {
    std::set<std::size_t> input_indices;
    /// Set for the maximum of such values along this dimension, and for values from which it was subtracted.
    std::optional<std::int64_t> maximum_dimension;
  };

  [[nodiscard]] Origin find_origin(const c10::IValue& value) const;
  void record_logits(const Origin& origin, const at::Tensor& operand, std::int64_t dimension);
  void record_first_operand(const InterceptedOp& op, const at::Tensor& operand, const Origin& origin);
  void record_sentinel(const InterceptedOp& op);
  void record_branches(const InterceptedOp& op, const at::Tensor& operand);

  std::vector<InputTensor> arguments_;
  bool traces_branches_;
  std::unordered_map<const c10::StorageImpl*, Origin> origins_;
  ReferenceUsage usage_;
};

/// Returns a hash of the name and the non-tensor arguments of `op`, or 0 for a cast, a view or a backward op. The sums
/// of these over two runs are equal if the runs compute the same function.
[[nodiscard]] std::uint64_t hash_op(const InterceptedOp& op);

}  // namespace kg
