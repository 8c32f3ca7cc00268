#pragma once

#include <kernelgate/types.h>

#include <ATen/core/Generator.h>

namespace kg {

/// A generator that is independent of torch's default one.
[[nodiscard]] at::Generator make_seeded_generator(at::Device device, std::uint64_t seed);

/// Seeds torch's default CPU generator and, if `device` is cuda, that of the current GPU.
void seed_default_generators(Device device, std::uint64_t seed);

}  // namespace kg
