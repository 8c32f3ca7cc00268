#include "harness/build/locations.h"

#include "support/error.h"

#include <dlfcn.h>

namespace kg {

std::filesystem::path get_library_directory() {
  static const char in_this_library = 0;
  Dl_info info{};
  if (dladdr(&in_this_library, &info) == 0) throw HarnessError("cannot find kernelgate's own libraries");
  return std::filesystem::canonical(info.dli_fname).parent_path();
}

}  // namespace kg
