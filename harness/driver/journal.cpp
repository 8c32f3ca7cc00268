#include "harness/driver/journal.h"

#include "support/formatting.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <format>
#include <fstream>

namespace kg {
namespace {

namespace fs = std::filesystem;

// Written data survives a killed process. Only a power failure requires fdatasync, which is too slow for every row.
constexpr std::chrono::seconds sync_interval{5};

/// Returns false at the end of the file, and for a last line without a line feed.
bool read_complete_line(std::istream& file, std::string& line) { return std::getline(file, line) && !file.eof(); }

Json parse_journal_line(const std::string& line) {
  constexpr int max_depth = 64;
  const auto is_within_max_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    return depth <= max_depth;
  };
  return Json::parse(line, is_within_max_depth, false);
}

bool restore_row(const Json& entry, std::span<ResultCollector* const> collectors) {
  try {
    const auto build = entry.at("build").get<std::size_t>();
    const Json& row = entry.at("row");
    return build < collectors.size() && row.contains("verdict") &&
           collectors[build]->add_row(entry.at("job").get<std::size_t>(), entry.at("pass").get<int>(), row.get<Row>());
  } catch (const Json::exception&) {
    return false;
  } catch (const UsageError&) {
    return false;
  }
}

/// Succeeds if `header`, the first line of a journal, describes the same run as `run`.
std::expected<void, std::string> check_journal_header(const Json& header, const Fingerprint& run) {
  try {
    if (header.at("journal") == journal_format) return check_fingerprint(header.at("run").get<Fingerprint>(), run);
    return std::unexpected(std::format("it is in format {}, and this kernelgate reads format {}",
                                       dump_json(header["journal"]), journal_format));
  } catch (const Json::exception&) {
    return std::unexpected("its first line is damaged");
  }
}

}  // namespace

Journal::Journal(fs::path path, NoticeCallback on_notice)
    : path_(std::move(path)),
      on_notice_(std::move(on_notice)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (file_.get() < 0) throw UsageError(std::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
  // Other errors are ignored, because some cluster file systems do not support locks.
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw UsageError(std::format("--out: another run is writing to {}", path_.parent_path().string()));
  }
}

bool Journal::has_unfinished_rows() const {
  std::ifstream file(path_);
  std::size_t line_count = 0;
  for (std::string line; read_complete_line(file, line); ++line_count) {
    if (line.starts_with(R"({"exit":)")) return false;
  }
  return line_count > 1;
}

void Journal::start_run(const Fingerprint& run) {
  if (has_unfinished_rows()) {
    const fs::path copy = fs::path(path_).replace_extension(".previous.jsonl");
    std::error_code error;
    fs::copy_file(path_, copy, fs::copy_options::overwrite_existing, error);
    if (error) throw UsageError(std::format("{}: cannot write: {}", copy.string(), error.message()));
    on_notice_("starting over; the rows of an unfinished run are kept in " + copy.string());
  }
  truncate_file(0);
  if (const int error = write_entry({{"journal", journal_format}, {"run", run}}); error != 0) {
    throw UsageError(std::format("{}: cannot write: {}", path_.string(), std::strerror(error)));
  }
}

bool Journal::resume_run(const Fingerprint& run, std::span<ResultCollector* const> collectors) {
  std::ifstream file(path_);
  if (!file) throw UsageError(std::format("{}: cannot read: {}", path_.string(), std::strerror(errno)));
  std::string line;
  if (!read_complete_line(file, line)) return false;
  if (const auto match = check_journal_header(parse_journal_line(line), run); !match) {
    if (has_unfinished_rows()) {
      throw UsageError(
          std::format("--resume: cannot go on with {}: {}\nUndo that, or leave out --resume to start over.",
                      path_.string(), match.error()));
    }
    on_notice_("starting over: " + match.error());
    return false;
  }
  std::size_t size = line.size() + 1, row_count = 0;
  while (!saved_exit_code_ && read_complete_line(file, line)) {
    const Json entry = parse_journal_line(line);
    if (entry.contains("exit") && entry["exit"].is_number_integer()) {
      saved_exit_code_ = entry["exit"].get<int>();
    } else if (restore_row(entry, collectors)) {
      ++row_count;
    } else {
      on_notice_(
          std::format("{}: line {} is damaged; the rows from there on will run again", path_.string(), row_count + 2));
      break;
    }
    size += line.size() + 1;
  }
  if (file.bad()) throw UsageError(std::format("{}: cannot read: {}", path_.string(), std::strerror(errno)));
  truncate_file(size);
  on_notice_(saved_exit_code_ ? "this run had finished; these are its saved rows, and nothing is measured again"
                              : "resuming after " + format_count(row_count, "saved row"));
  return true;
}

void Journal::truncate_file(std::size_t size) {
  size_ = size;
  if (ftruncate(file_.get(), static_cast<off_t>(size)) != 0) {
    throw UsageError(std::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
  }
}

int Journal::write_entry(const Json& entry) {
  const std::string line = dump_json(entry) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const auto count = TEMP_FAILURE_RETRY(::write(file_.get(), rest.data(), rest.size()));
    if (count < 0) {
      const int error = errno;
      // If this fails too, `resume_run` ignores the incomplete line.
      std::ignore = ftruncate(file_.get(), static_cast<off_t>(size_));
      return error;
    }
    rest.remove_prefix(count);
  }
  size_ += line.size();
  const auto now = std::chrono::steady_clock::now();
  if (now - last_sync_time_ < sync_interval) return 0;
  last_sync_time_ = now;
  return fdatasync(file_.get()) == 0 ? 0 : errno;
}

void Journal::save_entry(const Json& entry) {
  if (has_write_failed_ || saved_exit_code_) return;
  const int error = write_entry(entry);
  if (error == 0) return;
  // Rows after a gap could not be merged in order, so nothing more is written.
  has_write_failed_ = true;
  on_notice_(std::format("{}: cannot write: {}; the run goes on, but --resume would repeat the rows from here",
                         path_.string(), std::strerror(error)));
}

void Journal::append_row(std::size_t build, std::size_t job, int pass, const Row& row) {
  save_entry({{"build", build}, {"job", job}, {"pass", pass}, {"row", row}});
}

void Journal::finish_run(int exit_code) { save_entry({{"exit", exit_code}}); }

}  // namespace kg
