#include "store/handle.h"

#include <pthread.h>

#include <set>

#include "base/warn.h"

namespace replaydb {
namespace {

struct Handles {
  std::mutex mutex;  // before any handle's own
  std::set<Handle*> all;
};

Handles& handles() {
  static auto* open = new Handles;  // never destroyed: handles may close during exit
  return *open;
}

void warn_of_remote_file_system(const Path& directory) {
  if (const auto kind = remote_file_system(directory)) {
    warn(
        fmt::format("store {} is on a {} file system, where other hosts may not see its locks or its latest "
                    "bytes; use it "
                    "from one host only, or keep it on a local disk and save it here with `replaydb copy`",
                    quote(directory.native()), *kind));
  }
}

}  // namespace

Handle::Handle(Path directory, const Options& options) : directory_(std::move(directory)), options_(options) {
  static const int hooks = pthread_atfork(
                               before_fork, [] { after_fork(false); }, [] { after_fork(true); }) +
                           std::atexit(flush_at_exit);
  if (hooks != 0) throw std::bad_alloc();
  prepare_directory(directory_, options_);
  if (options_.mode != Mode::read) warn_of_remote_file_system(directory_);
  engine_ = start(options_);
  // From here on, the options are those for opening it again.
  options_.capacity = options_.max_disk = std::nullopt;
  if (options_.mode == Mode::create) options_.mode = Mode::append;
  const std::lock_guard lock(handles().mutex);
  handles().all.insert(this);
}

Handle::~Handle() {
  if (const auto open = engine_if_open()) {
    try {
      const Uninterruptible quiet;
      close();
    } catch (const std::exception& error) {
      open->report_loss(error);
    }
  }
  const std::lock_guard lock(handles().mutex);
  handles().all.erase(this);
}

std::shared_ptr<Engine> Handle::start(const Options& options) const {
  std::shared_ptr<Engine> engine;
  try {
    engine = std::make_shared<Engine>(directory_, options);
  } catch (const CorruptError& error) {
    fail_damaged(directory_, error.what());
  }
  engine->siblings = [self = engine.get()] {
    auto engines = open_engines();
    std::erase_if(engines, [&](const auto& other) { return !other->is_sibling_of(*self); });
    return engines;
  };
  return engine;
}

std::shared_ptr<Engine> Handle::engine() {
  const std::lock_guard lock(mutex_);
  if (closed_) fail<std::invalid_argument>("store {} is closed", quote(directory_.native()));
  if (!engine_) engine_ = start(options_);
  return engine_;
}

std::shared_ptr<Engine> Handle::engine_if_open() {
  const std::lock_guard lock(mutex_);
  return engine_;
}

Path Handle::current_directory() {
  const auto open = engine_if_open();
  if (!open) return directory_;
  const std::lock_guard lock(open->mutex);
  return open->catalog.file().moved_to().value_or(directory_ / kDataFile).parent_path();
}

void Handle::close() {
  const auto release = [&] {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    engine_.reset();
  };
  // An interrupted close leaves the handle open, with its steps.
  const auto engine = engine_if_open();
  try {
    if (engine) engine->close();
  } catch (const Error&) {
    release();
    throw;
  }
  release();
}

bool Handle::closed() {
  const std::lock_guard lock(mutex_);
  return closed_;
}

std::vector<std::shared_ptr<Engine>> Handle::open_engines() {
  std::vector<std::shared_ptr<Engine>> engines;
  const std::lock_guard lock(handles().mutex);
  for (Handle* handle : handles().all) {
    if (auto engine = handle->engine_if_open()) engines.push_back(std::move(engine));
  }
  return engines;
}

void Handle::flush_all() {
  std::exception_ptr first;
  for (const auto& engine : open_engines()) {
    try {
      engine->flush_quietly(kForever);
    } catch (const NotFoundError& error) {
      engine->report_loss(error);  // no retry can bring the store back
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

void Handle::flush_at_exit() {
  const Uninterruptible quiet;
  for (const auto& engine : open_engines()) {
    try {
      engine->flush_quietly(kForever);
    } catch (const std::exception& error) {
      engine->report_loss(error);
    }
  }
}

void Handle::before_fork() {
  for (const auto& engine : open_engines()) {
    try {
      const Uninterruptible quiet;
      engine->flush_quietly(engine->options.busy_timeout);
    } catch (const std::exception&) {
      continue;  // the parent's next call reports it
    }
  }
  handles().mutex.lock();
  for (Handle* handle : handles().all) {
    handle->mutex_.lock();
    ++handle->workers_;
  }
  Locks::before_fork();
}

// The child's engines have lost their threads, in the middle of anything. They are left as they are.
void Handle::after_fork(bool in_child) {
  Locks::after_fork(in_child);
  if (in_child) note_fork_in_child();
  for (Handle* handle : handles().all) {
    if (in_child) {
      static auto* abandoned = new std::vector<std::shared_ptr<Engine>>;
      abandoned->push_back(std::move(handle->engine_));
      handle->options_.seed = handle->worker_seed();
      handle->workers_ = 0;
    }
    handle->mutex_.unlock();
  }
  handles().mutex.unlock();
}

std::optional<uint64_t> Handle::worker_seed() const {
  return options_.seed ? std::optional(Random::derive(~*options_.seed, workers_)) : std::nullopt;
}

Options Handle::options_for_worker() {
  engine()->flush();
  const std::lock_guard lock(mutex_);
  ++workers_;
  Options options = options_;
  options.seed = worker_seed();
  return options;
}

uint64_t Handle::size() {
  const auto open = engine();
  return open->read([&] { return open->catalog.size(); });
}

uint64_t Handle::next_seed() {
  const auto open = engine();
  return open->read([&] { return Random::derive(open->seed, open->draws++); });
}

std::vector<Field> Handle::fields() {
  const auto open = engine();
  const auto schema = open->read([&] { return open->catalog.schema(); });
  std::vector<Field> visible;
  for (const size_t leaf : schema->select({})) visible.push_back(schema->leaves[leaf].field);
  return visible;
}

bool Handle::takes_priorities(std::span<const double> priorities) {
  const auto open = engine();
  return options_.mode != Mode::read && open->read([&] {
    if (open->priorities.settings()) open->priorities.check(priorities);
    return open->priorities.settings().has_value();
  });
}

size_t Handle::reserve(uint64_t bytes, size_t count) {
  const auto open = engine();
  const std::lock_guard lock(open->mutex);
  count = std::min<uint64_t>(count, (options_.memory / 4 - open->prefetch_bytes) / bytes);
  open->prefetch_bytes += count * bytes;
  return count;
}

void Handle::release(uint64_t bytes) {
  const auto open = engine_if_open();
  if (!open) return;
  const std::lock_guard lock(open->mutex);
  open->prefetch_bytes -= bytes;
}

}  // namespace replaydb
