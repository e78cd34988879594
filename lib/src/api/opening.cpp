#include "api/opening.h"

#include <fcntl.h>

#include "base/random.h"
#include "lmdb/directory.h"
#include "lmdb/edit.h"
#include "priority/priorities.h"
#include "replaydb/units.h"
#include "schema/infer.h"
#include "schema/layout.h"
#include "schema/names.h"
#include "schema/reduce.h"
#include "shared/heartbeat.h"
#include "write/add_request.h"

namespace replaydb {
namespace {

void check_options(const Options& options) {
  const auto not_negative = [](const char* name, double value, bool finite = true) {
    require(value >= 0 && (!finite || std::isfinite(value)),
            "{} must be a number that is not negative, got {}", name, value);
  };
  require(options.capacity != 0U, "capacity must be at least 1, got 0");
  require(options.max_disk != 0U, "max_disk must be positive, got 0");
  require(options.memory >= kMiB, "memory must be at least 1 MiB ({} bytes), got {}", kMiB,
          format_size(options.memory));
  require(!options.threads || (*options.threads >= 1 && *options.threads <= 1024),
          "threads must be from 1 to 1024, got {}", options.threads.value_or(0));
  require(!options.checkpoint || options.mode == Mode::read,
          "a view of a checkpoint needs mode \"r\"; restore() returns to one");
  not_negative("priority_alpha", options.priority_alpha.value_or(0));
  not_negative("priority_eps", options.priority_eps.value_or(0));
  not_negative("commit_interval", options.commit_interval, false);
  not_negative("busy_timeout", options.busy_timeout, false);
  require(std::pow(1 + options.priority_eps.value_or(0), options.priority_alpha.value_or(0)) < 1e38,
          "priority_alpha and priority_eps are too large: a mass must fit float32");
  if (const auto& limiter = options.limiter) {
    require(limiter->samples_per_insert > 0 && std::isfinite(limiter->samples_per_insert),
            "samples_per_insert must be positive, got {}", limiter->samples_per_insert);
    require(limiter->min_size <= options.capacity.value_or(UINT64_MAX),
            "the limiter's min_size {} is above the capacity", limiter->min_size);
    not_negative("tolerance", limiter->tolerance);
    not_negative("timeout", limiter->timeout, false);
  }
  if (options.fields.size() > kMaxFields)
    fail<SchemaError>("a step may have {} fields, got {}", kMaxFields, options.fields.size());
  double bytes = 0;
  for (Field field : options.fields) {
    if (field.role == Role::none) field.role = conventional_role(root_of(field.name));
    check_declaration(field);
    if (field.shape && field.dtype && !field.resize && !field.grayscale && !is_variable(field)) {
      bytes += static_cast<double>(element_count(*field.shape) * dtype_size(stored_dtype_of(field)));
    }
  }
  check_budget(options, static_cast<uint64_t>(bytes), 0);
}

void create(const Path& directory, const Options& options) {
  const File data(begin_data_file(directory), O_RDONLY);
  Root root;
  root.store_id = Random::entropy();
  root.generation_id = Random::entropy();
  root.capacity = stored_capacity(options.capacity);
  root.max_disk = options.max_disk;
  if (options.priority_alpha) root.priorities = wanted_priorities(options);
  SchemaRecord schema;
  for (const Field& field : options.fields) schema.declared.push_back({field});
  GarbageCollector collector;
  Edit edit(data, root, collector);
  edit.put_schema(schema);
  edit.commit();
  publish_data_file(directory);
}

}  // namespace

void check_options_against(const CommittedState& state, const Options& options) {
  const auto differs = [&](const char* name, std::optional<uint64_t> has, std::optional<uint64_t> got,
                           const char* remedy) {
    const auto spelled = [](uint64_t limit) {
      return limit == kUnlimited ? "unlimited" : std::to_string(limit);
    };
    if (!got || got == has.value_or(kUnlimited)) return;
    fail<SchemaError>("store {} has {} {}, not {}; leave it out{}", quote(state.data->directory.native()),
                      name, spelled(has.value_or(kUnlimited)), spelled(*got), remedy);
  };
  differs("capacity", state.root.capacity, options.capacity, ", and call resize() to change it");
  differs("max_disk", state.root.max_disk, options.max_disk,
          "; resize() and `replaydb prune` limit a store further");
  check_declarations(*state.schema, options.fields);
  if (options.mode != Mode::read)
    check_budget(options, state.schema->stored_step_bytes, state.schema->scratch_bytes);
}

void prepare_directory(const Path& directory, const Options& options) {
  check_options(options);
  const bool has_limit = options.capacity || options.max_disk;
  const auto is_there = [&] {
    const bool there = holds_store(directory);
    if (there && options.mode == Mode::create) {
      fail<ExistsError>("there is a store at {} already; mode \"a\" opens it", quote(directory.native()));
    }
    return there;
  };
  if (options.mode == Mode::read) return require_store(directory);
  if (is_there()) return;
  constexpr const char* kLimits = "a capacity or max_disk, or capacity=\"unlimited\"";
  require(has_limit || options.mode != Mode::create, "creating store {} needs {}", quote(directory.native()),
          kLimits);
  if (!has_limit)
    fail<NotFoundError>("there is no store at {}; to create one, pass {}", quote(directory.native()),
                        kLimits);
  make_directories(directory);
  const Locks locks(directory, Locks::Access::write);
  const CommitLock lock(locks, options.busy_timeout);
  if (is_there()) return;
  const Heartbeat heartbeat(directory, locks);
  if (!is_there()) create(directory, options);
}

}  // namespace replaydb
