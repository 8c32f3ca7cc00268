#include "support/spooled.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace kg::detail {
namespace {

// Large enough that a run of a few hundred rows creates no file.
constexpr std::size_t max_buffered_bytes = std::size_t{256} << 10U;
constexpr std::size_t read_ahead = std::size_t{16} << 10U;

/// The file is unlinked at once, so that it is removed even if the process is killed.
Descriptor open_temporary_file() {
  std::string name = get_environment_variable("TMPDIR", "/tmp") + "/kernelgate-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file.get() >= 0) unlink(name.c_str());
  return file;
}

}  // namespace

Spool::ByteRange Spool::append_bytes(std::string_view bytes) {
  if (buffer_.size() >= max_buffered_bytes && !is_full_) is_full_ = !spill_to_file();
  const ByteRange range{file_size_ + buffer_.size(), bytes.size()};
  buffer_ += bytes;
  return range;
}

const char* Spool::read_bytes(ByteRange range) {
  if (range.start >= file_size_) return &buffer_[range.start - file_size_];
  if (range.start < window_start_ || range.start + range.size > window_start_ + window_.size()) {
    std::string bytes(std::min(std::max(range.size, read_ahead), file_size_ - range.start), '\0');
    const auto count = pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(range.start));
    if (check_system_call(count, "reading a temporary file") != std::ssize(bytes)) {
      throw HarnessError("a temporary spool file is truncated");
    }
    window_ = std::move(bytes);
    window_start_ = range.start;
  }
  return &window_[range.start - window_start_];
}

bool Spool::spill_to_file() {
  // Writing past `ulimit -f` would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || file_size_ + buffer_.size() > limit.rlim_cur) return false;
  if (file_size_ == 0) file_ = open_temporary_file();
  if (write(file_.get(), buffer_.data(), buffer_.size()) != std::ssize(buffer_)) return false;
  file_size_ += buffer_.size();
  buffer_.clear();
  return true;
}

std::string pack_json(const Json& json) {
  std::string bytes;
  if (!json.is_null()) Json::to_cbor(json, bytes);
  return bytes;
}

Json unpack_json(std::string_view bytes) { return bytes.empty() ? Json() : Json::from_cbor(bytes); }

}  // namespace kg::detail
