#pragma once
// Applies a trial's new parameters and buffers to the reference's modules and to a kernel's copies of them.

#include "registry/frame.h"

#include <map>
#include <set>

namespace kg {

/// How the tensors that a kernel holds relate to the reference's parameters and buffers, which these sets name.
struct ModuleStateMatch {
  std::set<std::string> held_names;     ///< The kernel shares the tensor, or has a copy that a trial can update.
  std::set<std::string> trained_names;  ///< Those of `held_names` whose layers are both in training mode.
  bool has_other_tensors = false;       ///< The kernel has floating-point tensors that the reference does not have.
};

/// A kernel's own copies of the reference's tensors, by the reference's names.
using ModuleStateCopies = std::multimap<std::string, at::Tensor>;

/// A copy has the shape, dtype and values of its original. If several originals fit, as with weights that are still at
/// 1, its name must tell them apart.
[[nodiscard]] ModuleStateMatch match_module_state(const std::vector<ModuleTensor>& reference_state,
                                                  const std::vector<ModuleTensor>& kernel_state,
                                                  ModuleStateCopies& copies);

/// While it lives, the targets of `updates` and their `copies` hold the new values, and have a new version counter, as
/// after an optimizer's step.
class ModuleStateOverride {
 public:
  explicit ModuleStateOverride(const std::vector<StateUpdate>& updates, const ModuleStateCopies& copies = {});
  /// Restores the values and the version counters, so that autograd graphs that saved the tensors stay valid.
  ~ModuleStateOverride();
  ModuleStateOverride(const ModuleStateOverride&) = delete;
  ModuleStateOverride& operator=(const ModuleStateOverride&) = delete;

  /// Replaces each of `results` that is a view of an updated tensor with a copy, which the destructor does not change.
  void copy_aliased_results(std::vector<at::Tensor>& results) const;

 private:
  struct SavedTensor {
    at::Tensor live, original;
    std::uint32_t version;
  };

  void override_tensor(const at::Tensor& live, const at::Tensor& values);

  std::vector<SavedTensor> saved_tensors_;
};

}  // namespace kg
