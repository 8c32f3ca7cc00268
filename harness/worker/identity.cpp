#include "harness/worker/identity.h"

#include "harness/device/device.h"
#include "harness/profile/environment.h"
#include "profilers/cuda/gpu.h"
#include "support/error.h"
#include "support/system.h"

#include <link.h>
#include <unistd.h>

#include <array>
#include <format>

namespace kg {
namespace {

std::string get_node_name() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return get_environment_variable("SLURMD_NODENAME", host.data());
}

}  // namespace

WorkerIdentity identify_worker(Device device) {
  WorkerIdentity identity{
      .node = get_node_name(), .device = get_device_name(device), .capabilities = get_capabilities(device)};
  // The PCI address rather than the GPU index, because under Slurm every worker has GPU 0.
  identity.device_id = std::format("{}/{}", identity.node, device == cuda ? get_gpu_properties().pci_bus_id : "cpu");
  if (device == cuda) identity.gpu_count = get_gpu_count();
  return identity;
}

std::vector<std::string> list_loaded_libraries() {
  std::vector<std::string> paths;
  const auto append_library_path = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
    const std::string_view path = library->dlpi_name;
    if (path.contains('/')) static_cast<std::vector<std::string>*>(list)->emplace_back(path);
    return 0;
  };
  dl_iterate_phdr(append_library_path, &paths);
  return paths;
}

}  // namespace kg
