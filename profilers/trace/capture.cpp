#include "profilers/trace/capture.h"

#include "support/error.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>
#include <limits>

// A file starts with the magic number, the version, the start time, the process ID and the device. Each following chunk
// has the names that it introduces, then its activities. Arrays and strings are prefixed with their length. A chunk
// without activities ends the file.

namespace kg {
namespace {

constexpr std::array magic{'k', 'g', 'c', 'a', 'p', 't', 'u', 'r'};
constexpr std::ptrdiff_t chunk_activities = 16384;
constexpr std::size_t max_text_bytes = std::size_t{1} << 20U;
constexpr std::size_t max_uint32 = std::numeric_limits<std::uint32_t>::max();

template <typename Plain>
void write_value(std::ostream& file, const Plain& value) {
  file.write(reinterpret_cast<const char*>(&value), sizeof value);
}

void write_count(std::ostream& file, std::size_t count) { write_value(file, static_cast<std::uint32_t>(count)); }

void write_text(std::ostream& file, std::string_view text) {
  text = text.substr(0, max_text_bytes);
  write_count(file, text.size());
  file << text;
}

}  // namespace

CaptureWriter::CaptureWriter(const std::filesystem::path& directory, const std::string& device) {
  const std::uint64_t started = read_wall_clock_ns();
  path_ = directory / std::format("{}-{}{}", started, getpid(), capture_extension);
  temporary_ = std::format("{}.tmp", path_.string());
  file_.open(temporary_, std::ios::binary);
  if (!file_) throw HarnessError(std::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
  write_value(file_, magic);
  write_value(file_, capture_version);
  write_value(file_, started);
  write_count(file_, getpid());
  write_text(file_, device);
}

CaptureWriter::~CaptureWriter() {
  std::error_code ignored;
  std::filesystem::remove(temporary_, ignored);
}

void CaptureWriter::add_activities(const Activities& activities) {
  for (auto first = activities.begin(); first != activities.end();) {
    const auto last = first + std::min(chunk_activities, activities.end() - first);
    write_chunk(first, last);
    first = last;
  }
}

void CaptureWriter::write_chunk(const Activities::const_iterator& first, const Activities::const_iterator& last) {
  const std::vector<Activity> chunk(first, last);
  std::vector<std::uint32_t> new_names;
  for (const Activity& activity : chunk) {
    if (written_names_.insert(activity.name).second) new_names.push_back(activity.name);
  }
  write_count(file_, new_names.size());
  for (const std::uint32_t name : new_names) {
    write_value(file_, name);
    write_text(file_, get_demangled_name(name));
  }
  write_count(file_, chunk.size());
  file_.write(reinterpret_cast<const char*>(chunk.data()),
              static_cast<std::streamsize>(chunk.size() * sizeof(Activity)));
}

void CaptureWriter::commit_file() {
  write_chunk({}, {});
  file_.close();
  if (!file_ || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw HarnessError(std::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
  }
}

CaptureReader::CaptureReader(std::filesystem::path path) : path_(std::move(path)), file_(path_, std::ios::binary) {
  if (!file_) throw_read_error(std::format("cannot read: {}", std::strerror(errno)));
  std::array<char, magic.size()> start{};
  read_bytes(start.data(), start.size());
  if (start != magic) throw_read_error("not a capture file");
  if (const std::uint32_t version = read_count(max_uint32); version != capture_version) {
    throw_read_error(
        std::format("a capture of version {}; this kernelgate reads version {}", version, capture_version));
  }
  read_bytes(&started_ns_, sizeof started_ns_);
  process_ = read_count(max_uint32);
  device_ = read_text();
}

std::optional<CaptureReader::Chunk> CaptureReader::read_chunk() {
  Chunk chunk;
  chunk.new_names.resize(read_count(chunk_activities));
  for (auto& [number, text] : chunk.new_names) {
    number = read_count(max_uint32);
    text = read_text();
    known_names_.insert(number);
  }
  chunk.activities.resize(read_count(chunk_activities));
  if (chunk.activities.empty()) return std::nullopt;
  read_bytes(chunk.activities.data(), chunk.activities.size() * sizeof(Activity));
  for (const Activity& activity : chunk.activities) {
    if (activity.kind > ActivityKind::annotation || !known_names_.contains(activity.name)) {
      throw_read_error("corrupt capture: an activity has an unknown kind or name");
    }
  }
  return chunk;
}

void CaptureReader::read_bytes(void* target, std::size_t bytes) {
  if (!file_.read(static_cast<char*>(target), static_cast<std::streamsize>(bytes)))
    throw_read_error("the capture is truncated");
}

std::uint32_t CaptureReader::read_count(std::size_t limit) {
  std::uint32_t count = 0;
  read_bytes(&count, sizeof count);
  if (count > limit) throw_read_error(std::format("corrupt capture: length {} exceeds {}", count, limit));
  return count;
}

std::string CaptureReader::read_text() {
  std::string text(read_count(max_text_bytes), '\0');
  read_bytes(text.data(), text.size());
  return text;
}

void CaptureReader::throw_read_error(const std::string& reason) const {
  throw UsageError(std::format("{}: {}", path_.string(), reason));
}

}  // namespace kg
