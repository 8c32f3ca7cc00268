#include "tools/service/store.h"

#include "support/error.h"
#include "tools/service/digest.h"
#include "tools/service/timestamp.h"

#include <format>

namespace kg::service {
namespace {

constexpr std::int64_t application_id = 0x6b677376;  // "kgsv"
constexpr std::int64_t max_baseline_count = 100'000;

// `record` holds the whole object as JSON. The other columns duplicate the fields that queries filter on.
constexpr const char* schema = R"(
CREATE TABLE evaluations (
  id TEXT NOT NULL UNIQUE, caller TEXT NOT NULL, session TEXT NOT NULL, key TEXT, state TEXT NOT NULL,
  created INTEGER NOT NULL, deadline INTEGER NOT NULL, finished INTEGER NOT NULL, record TEXT NOT NULL);
CREATE UNIQUE INDEX by_key ON evaluations (caller, key);
CREATE INDEX by_creation ON evaluations (caller, created);
CREATE INDEX by_end ON evaluations (finished, state);
CREATE TABLE work (id TEXT PRIMARY KEY REFERENCES evaluations (id) ON DELETE CASCADE, record TEXT NOT NULL);
CREATE TABLE traces (id TEXT PRIMARY KEY REFERENCES evaluations (id) ON DELETE CASCADE, trace TEXT NOT NULL);
CREATE TABLE baselines (key TEXT PRIMARY KEY, time_us REAL NOT NULL) WITHOUT ROWID;
)";

Database open_store(const std::filesystem::path& file) {
  Database database(file, Database::Mode::create, "store");
  if (database.query_integer("SELECT count(*) FROM sqlite_schema") == 0) {
    const Transaction transaction(database, Transaction::Kind::write);
    database.execute_sql(
        std::format("{}PRAGMA application_id = {}; PRAGMA user_version = {}", schema, application_id, Store::format));
    transaction.commit_changes();
  }
  if (database.query_integer("PRAGMA application_id") != application_id) {
    throw UsageError(file.string() + ": not a kernelgate store of evaluations");
  }
  if (const auto found = database.query_integer("PRAGMA user_version"); found != Store::format) {
    throw UsageError(std::format("{}: this store has format {}, and this kernelgate reads format {}", file.string(),
                                 found, Store::format));
  }
  database.execute_sql("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 16777216");
  return database;
}

template <typename Record>
std::optional<Record> read_next_record(Statement& statement) {
  return statement.step_row() ? std::optional(Json::parse(statement.get_text(0)).get<Record>()) : std::nullopt;
}

std::optional<Evaluation> select_evaluation(const Database& database, const std::string& id) {
  return read_next_record<Evaluation>(
      Statement(database, "SELECT record FROM evaluations WHERE id = ?").bind_parameters(id));
}

}  // namespace

Store::Store(const std::filesystem::path& file) : writer_{open_store(file)}, reader_{open_store(file)} {}

auto Store::use_connection(Connection& connection, const auto& operation) {
  const std::scoped_lock lock(connection.mutex);
  try {
    return operation(connection.database);
  } catch (const UsageError& error) {
    throw StoreError(error.what());
  }
}

void Store::run_write_transaction(bool durable, const std::function<void(const Database&)>& operation) {
  try {
    use_connection(writer_, [&](const Database& database) {
      database.execute_sql(durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL");
      const Transaction transaction(database, Transaction::Kind::write);
      operation(database);
      transaction.commit_changes();
    });
    is_writable_ = true;
  } catch (const StoreError&) {
    is_writable_ = false;
    throw;
  }
}

std::optional<Evaluation> Store::find_evaluation(const std::string& id) {
  return use_connection(reader_, [&](const Database& database) { return select_evaluation(database, id); });
}

std::optional<Evaluation> Store::find_by_key(const std::string& caller, const std::string& key) {
  return use_connection(reader_, [&](const Database& database) {
    Statement statement(database, "SELECT record FROM evaluations WHERE caller = ? AND key = ?");
    return read_next_record<Evaluation>(statement.bind_parameters(caller, key));
  });
}

Store::Usage Store::get_usage(const std::string& caller, const std::string& session, UnixMilliseconds recent_since) {
  return use_connection(writer_, [&](const Database& database) {
    Statement statement(database,
                        "SELECT (SELECT count(*) FROM evaluations WHERE caller = ?1 AND created > ?3), count(*), "
                        "sum(session = ?2) FROM evaluations INDEXED BY by_end WHERE finished = 0 AND caller = ?1");
    statement.bind_parameters(caller, session, recent_since).step_row();
    return Usage{statement.get_integer(0), statement.get_integer(1), statement.get_integer(2)};
  });
}

std::map<std::string, std::int64_t> Store::count_by_state() {
  return use_connection(writer_, [](const Database& database) {
    std::map<std::string, std::int64_t> counts;
    for (const char* state : {"queued", "running", "completed", "failed", "timed_out"}) counts[state] = 0;
    for (Statement statement(database, "SELECT state FROM evaluations INDEXED BY by_end"); statement.step_row();) {
      ++counts[statement.get_text(0)];
    }
    return counts;
  });
}

std::vector<Evaluation> Store::list_unfinished(UnixMilliseconds due) {
  return use_connection(writer_, [&](const Database& database) {
    Statement statement(database,
                        "SELECT record FROM evaluations INDEXED BY by_end "
                        "WHERE finished = 0 AND deadline <= ? ORDER BY rowid");
    statement.bind_parameters(due);
    std::vector<Evaluation> evaluations;
    while (auto evaluation = read_next_record<Evaluation>(statement)) evaluations.push_back(std::move(*evaluation));
    return evaluations;
  });
}

std::optional<EvaluationInput> Store::find_input(const std::string& id) {
  return use_connection(writer_, [&](const Database& database) {
    return read_next_record<EvaluationInput>(
        Statement(database, "SELECT record FROM work WHERE id = ?").bind_parameters(id));
  });
}

void Store::insert_evaluation(const Evaluation& evaluation, const EvaluationInput& input) {
  const std::string input_record = dump_json(input);
  run_write_transaction(true, [&](const Database& database) {
    Statement(database, "INSERT INTO evaluations VALUES (?, ?, ?, nullif(?, ''), ?, ?, ?, 0, ?)")
        .bind_parameters(evaluation.id, evaluation.caller, evaluation.session, evaluation.key, evaluation.state,
                         evaluation.created, evaluation.deadline, dump_json(evaluation))
        .step_row();
    Statement(database, "INSERT INTO work VALUES (?, ?)").bind_parameters(evaluation.id, input_record).step_row();
  });
}

std::optional<Evaluation> Store::update_evaluation(const std::string& id,
                                                   const std::function<bool(Evaluation&)>& change) {
  // `change` runs under a mutex, outside the transaction: its result determines PRAGMA synchronous, which cannot change
  // within a transaction.
  const std::scoped_lock lock(update_mutex_);
  std::optional<Evaluation> evaluation = find_evaluation(id);
  if (!evaluation || evaluation->is_terminal() || !change(*evaluation)) return std::nullopt;
  ++evaluation->revision;
  evaluation->updated = std::max(get_unix_milliseconds(), evaluation->updated);
  run_write_transaction(evaluation->is_terminal(), [&](const Database& database) {
    Statement(database, "UPDATE evaluations SET state = ?, finished = ?, record = ? WHERE id = ?")
        .bind_parameters(evaluation->state, evaluation->finished, dump_json(*evaluation), id)
        .step_row();
    if (evaluation->is_terminal()) Statement(database, "DELETE FROM work WHERE id = ?").bind_parameters(id).step_row();
  });
  return evaluation;
}

void Store::delete_expired_batch(UnixMilliseconds ended_before) {
  run_write_transaction(false, [&](const Database& database) {
    // Force a write, to detect that disk space is available again even if nothing is submitted.
    if (!is_writable_) database.execute_sql(std::format("PRAGMA user_version = {}", format));
    Statement(database,
              "DELETE FROM evaluations WHERE rowid IN "
              "(SELECT rowid FROM evaluations WHERE finished > 0 AND finished < ? LIMIT 200)")
        .bind_parameters(ended_before)
        .step_row();
    // Baselines have no timestamp. Their keys are hashes, so the keys that follow a random value are a uniform sample.
    Statement(database,
              "DELETE FROM baselines WHERE key IN (SELECT key FROM baselines WHERE key >= ? "
              "LIMIT (SELECT max(0, min(2000, count(*) - ?)) FROM baselines))")
        .bind_parameters(generate_random_hex(8), max_baseline_count)
        .step_row();
  });
}

void Store::put_trace(const std::string& id, const std::string& trace) {
  run_write_transaction(false, [&](const Database& database) {
    Statement(database, "INSERT OR REPLACE INTO traces VALUES (?, ?)").bind_parameters(id, trace).step_row();
  });
}

std::optional<std::string> Store::find_trace(const std::string& id) {
  return use_connection(writer_, [&](const Database& database) {
    Statement statement(database, "SELECT trace FROM traces WHERE id = ?");
    return statement.bind_parameters(id).step_row() ? std::optional(statement.get_text(0)) : std::nullopt;
  });
}

void Store::put_baseline(const std::string& key, double time_us) {
  run_write_transaction(false, [&](const Database& database) {
    Statement(database, "INSERT OR REPLACE INTO baselines VALUES (?, ?)").bind_parameters(key, time_us).step_row();
  });
}

std::optional<double> Store::find_baseline(const std::string& key) {
  return use_connection(writer_, [&](const Database& database) {
    Statement statement(database, "SELECT time_us FROM baselines WHERE key = ?");
    return statement.bind_parameters(key).step_row() ? std::optional(statement.get_double(0)) : std::nullopt;
  });
}

}  // namespace kg::service
