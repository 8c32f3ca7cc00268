#include "harness/device/generators.h"

#include <ATen/Context.h>

namespace kg {

at::Generator make_seeded_generator(at::Device device, std::uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device).clone();
  generator.set_current_seed(seed);
  return generator;
}

void seed_default_generators(Device device, std::uint64_t seed) {
  at::Generator(at::globalContext().defaultGenerator(at::kCPU)).set_current_seed(seed);
  if (device == cuda) at::Generator(at::globalContext().defaultGenerator(at::kCUDA)).set_current_seed(seed);
}

}  // namespace kg
