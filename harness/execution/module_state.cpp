#include "harness/execution/module_state.h"

#include "harness/device/bit_checks.h"
#include "harness/inputs/tensor_layout.h"

#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <ranges>

namespace kg {
namespace {

std::string_view get_last_component(std::string_view name) { return name.substr(name.rfind('.') + 1); }

const ModuleTensor* find_original(const ModuleTensor& copy, const std::vector<ModuleTensor>& reference_state) {
  if (at::has_internal_overlap(copy.values) == at::MemOverlap::Yes) return nullptr;
  const auto is_equal = [&](const ModuleTensor& original) { return have_same_bits({copy.values}, {original.values}); };
  const auto namesake = std::ranges::find(reference_state, copy.name, &ModuleTensor::name);
  if (namesake != reference_state.end() && is_equal(*namesake)) return &*namesake;
  std::vector<const ModuleTensor*> originals;
  for (const ModuleTensor& original : reference_state) {
    if (original.values.sizes() == copy.values.sizes() && is_equal(original)) originals.push_back(&original);
  }
  const auto keep_if_any = [&](auto predicate) {
    if (std::ranges::any_of(originals, predicate)) std::erase_if(originals, std::not_fn(predicate));
  };
  keep_if_any(
      [&](const ModuleTensor* one) { return one->name.ends_with(copy.name) || copy.name.ends_with(one->name); });
  keep_if_any([&](const ModuleTensor* one) { return get_last_component(one->name) == get_last_component(copy.name); });
  keep_if_any([&](const ModuleTensor* one) { return one->role == copy.role; });
  return originals.size() == 1 ? originals.front() : nullptr;
}

/// Bypasses autograd and inference mode.
void write_values(const at::Tensor& live, const at::Tensor& values, std::uint32_t version) {
  TensorLayout layout = TensorLayout::from_tensor(live);
  layout.misalignment = 0;
  make_tensor_view(live, 0, layout).copy_(values);
  c10::VariableVersion counter = live.unsafeGetTensorImpl()->version_counter();
  if (counter.enabled()) counter.set_version(version);
}

}  // namespace

ModuleStateMatch match_module_state(const std::vector<ModuleTensor>& reference_state,
                                    const std::vector<ModuleTensor>& kernel_state, ModuleStateCopies& copies) {
  ModuleStateMatch match;
  copies.clear();
  std::vector<const ModuleTensor*> unshared;
  for (const ModuleTensor& tensor : kernel_state) {
    if (!tensor.values.is_floating_point() || tensor.values.numel() == 0) continue;
    bool is_shared = false;
    for (const ModuleTensor& original : reference_state) {
      if (!tensor.values.is_alias_of(original.values)) continue;
      is_shared = true;
      match.held_names.insert(original.name);
      if (original.is_training) match.trained_names.insert(original.name);
    }
    if (!is_shared) unshared.push_back(&tensor);
  }
  const std::set<std::string> shared_names = match.held_names;
  for (const ModuleTensor* tensor : unshared) {
    const ModuleTensor* original = find_original(*tensor, reference_state);
    // A second tensor with the values of a shared one is a cache, which the kernel itself must refresh.
    if (original == nullptr || shared_names.contains(original->name)) {
      match.has_other_tensors = true;
      continue;
    }
    copies.emplace(original->name, tensor->values);
    match.held_names.insert(original->name);
    if (original->is_training && tensor->is_training) match.trained_names.insert(original->name);
  }
  return match;
}

ModuleStateOverride::ModuleStateOverride(const std::vector<StateUpdate>& updates, const ModuleStateCopies& copies) {
  for (const StateUpdate& update : updates) {
    override_tensor(update.target.values, update.values);
    const auto [first, last] = copies.equal_range(update.target.name);
    for (const auto& [name, copy] : std::ranges::subrange(first, last)) override_tensor(copy, update.values);
  }
}

void ModuleStateOverride::override_tensor(const at::Tensor& live, const at::Tensor& values) {
  // Far above any version that the tensor has had, and never repeated, so a cache that is keyed on it is refreshed.
  static std::uint32_t next_version = 1U << 30U;
  const c10::VariableVersion& counter = live.unsafeGetTensorImpl()->version_counter();
  saved_tensors_.push_back({live, live.clone(), counter.enabled() ? counter.current_version() : 0});
  write_values(live, values, next_version++);
}

void ModuleStateOverride::copy_aliased_results(std::vector<at::Tensor>& results) const {
  for (at::Tensor& result : results) {
    const auto is_base = [&](const SavedTensor& saved) { return result.defined() && result.is_alias_of(saved.live); };
    if (std::ranges::any_of(saved_tensors_, is_base)) result = result.clone();
  }
}

ModuleStateOverride::~ModuleStateOverride() {
  try {
    // In reverse order, because tied weights appear under several names.
    for (const SavedTensor& saved : saved_tensors_ | std::views::reverse) {
      write_values(saved.live, saved.original, saved.version);
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): a sticky CUDA error, which the call has reported.
  }
}

}  // namespace kg
