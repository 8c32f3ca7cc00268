#include "tools/service/callers.h"

#include "support/error.h"
#include "support/files.h"
#include "support/suggest.h"
#include "tools/service/api_error.h"
#include "tools/service/body.h"
#include "tools/service/digest.h"
#include "tools/service/log.h"
#include "tools/service/state_directory.h"
#include "tools/service/strings.h"

#include <algorithm>
#include <format>

namespace kg::service {
namespace {

namespace fs = std::filesystem;

constexpr int capability_file_format = 1;

struct Capability {
  std::string token;
  Caller caller;
};

std::vector<std::string> get_class_scopes(const std::string& caller_class) {
  if (caller_class == "trial") return {"trial:submit", "trial:read"};
  return {"observer:read"};
}

Capability read_capability(const BodyField& entry) {
  entry.check_keys({"token", "caller_id", "caller_class", "scopes"});
  Capability capability{entry["token"].get_text(),
                        {entry["caller_id"].get_text(),
                         entry["caller_class"].get_choice({"trial", "observer", "trusted"}, std::nullopt)}};
  // Older cpp-httplib releases percent-decode header values, which would change the token.
  if (!is_visible_ascii(capability.token, 4096) || capability.token.contains('%')) {
    entry["token"].throw_error("expected printable ASCII without spaces or %");
  }
  if (capability.caller.id.empty()) entry["caller_id"].throw_error("expected a name");
  for (const BodyField& scope : entry["scopes"].get_unique_items(2)) {
    capability.caller.scopes.push_back(
        scope.get_choice(get_class_scopes(capability.caller.caller_class), std::nullopt));
  }
  return capability;
}

std::vector<Capability> read_capabilities(const fs::path& file) {
  if (!fs::exists(file)) return {};
  if ((fs::status(file).permissions() & (fs::perms::group_all | fs::perms::others_all)) != fs::perms::none) {
    throw UsageError(
        std::format("{} contains tokens, but is accessible to other users; run chmod 600 on it", file.string()));
  }
  try {
    const Json json = parse_body(read_file(file));
    const BodyField root(json, "");
    root.check_keys({"format", "capabilities"});
    (void)root["format"].get_integer(capability_file_format, capability_file_format, capability_file_format);
    std::vector<Capability> capabilities;
    if (root["capabilities"].get_value() == Json::array()) return capabilities;
    for (const BodyField& entry : root["capabilities"].get_items(10'000)) {
      Capability capability = read_capability(entry);
      if (std::ranges::count(capabilities, capability.token, &Capability::token) > 0) {
        entry["token"].throw_error("an earlier entry has the same token");
      }
      capabilities.push_back(std::move(capability));
    }
    return capabilities;
  } catch (const ApiError& error) {
    throw UsageError(std::format("{}: {}", file.string(), error.what()));
  }
}

void write_capabilities(const fs::path& file, const std::vector<Capability>& capabilities) {
  Json entries = Json::array();
  for (const auto& [token, caller] : capabilities) {
    entries.push_back(
        {{"token", token}, {"caller_id", caller.id}, {"caller_class", caller.caller_class}, {"scopes", caller.scopes}});
  }
  write_file(file, [&](std::ostream& out) {
    out << dump_json({{"format", capability_file_format}, {"capabilities", entries}}, 2) << '\n';
  });
}

}  // namespace

bool Caller::has_scope(const std::string& scope) const { return std::ranges::count(scopes, scope) > 0; }

CallerRegistry::CallerRegistry(fs::path state)
    : state_directory_(std::move(state)), file_(state_directory_ / "capabilities.json") {}

fs::path CallerRegistry::get_token_path(const std::string& id) const {
  return state_directory_ / "callers" / (id + ".token");
}

std::optional<Caller> CallerRegistry::find_by_token(const std::string& token) {
  // Tokens are looked up by digest, so that the lookup time reveals nothing about a valid token.
  const std::string digest = compute_sha256(token);
  const std::scoped_lock lock(mutex_);
  struct stat status{};
  stat(file_.c_str(), &status);
  const std::tuple version{status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec, status.st_size};
  if (std::exchange(loaded_version_, version) != version) {
    by_digest_.clear();
    try {
      for (const auto& [known, caller] : read_capabilities(file_)) by_digest_[compute_sha256(known)] = caller;
    } catch (const std::exception& error) {
      log_message(std::format("rejecting all tokens: {}", error.what()));
    }
  }
  const auto found = by_digest_.find(digest);
  return found == by_digest_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Caller> CallerRegistry::list_callers() const {
  std::vector<Caller> callers;
  for (Capability& capability : read_capabilities(file_)) callers.push_back(std::move(capability.caller));
  return callers;
}

void CallerRegistry::add_caller(const std::string& id, const std::string& caller_class) {
  if (!is_valid_name(id, 64)) throw UsageError("a caller's name is 1 to 64 letters, digits and ._:-");
  const FileLock lock(state_directory_ / "callers.lock", FileLock::blocking);
  std::vector<Capability> capabilities = read_capabilities(file_);
  if (std::ranges::any_of(capabilities, [&](const Capability& other) { return other.caller.id == id; })) {
    throw UsageError(std::format("the caller '{}' already exists; to change its token, revoke it first", id));
  }
  capabilities.push_back({"kg_" + generate_random_hex(64), {id, caller_class, get_class_scopes(caller_class)}});
  fs::create_directories(get_token_path(id).parent_path());
  write_file(get_token_path(id), [&](std::ostream& out) { out << capabilities.back().token << '\n'; });
  write_capabilities(file_, capabilities);
}

void CallerRegistry::revoke_caller(const std::string& id) {
  const FileLock lock(state_directory_ / "callers.lock", FileLock::blocking);
  std::vector<Capability> capabilities = read_capabilities(file_);
  if (std::erase_if(capabilities, [&](const Capability& other) { return other.caller.id == id; }) == 0) {
    std::vector<std::string> known;
    for (const Caller& caller : list_callers()) known.push_back(caller.id);
    throw UsageError(std::format("there is no caller '{}'; {}", id, suggest_name(id, known)));
  }
  write_capabilities(file_, capabilities);
  if (is_valid_name(id, 64)) fs::remove(get_token_path(id));
}

}  // namespace kg::service
