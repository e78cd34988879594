#include "write/all_writers.h"

#include <unistd.h>

#include "write/writer.h"

namespace replaydb {
namespace {

struct WriterList {
  Mutex mutex{LockRank::unranked};
  std::vector<std::weak_ptr<Writer>> writers GUARDED_BY(mutex);
};

WriterList& writer_list() {
  static auto* list = new WriterList;  // never destroyed, since handles may close during exit
  return *list;
}

std::atomic<pid_t> process_with_loss = 0;  // not a flag, since a forked child has lost nothing

}  // namespace

void register_writer(const std::shared_ptr<Writer>& writer) {
  WriterList& list = writer_list();
  const Lock lock(list.mutex);
  std::erase_if(list.writers, [](const auto& known) { return known.expired(); });
  list.writers.push_back(writer);
}

std::vector<std::shared_ptr<Writer>> all_writers() {
  std::vector<std::shared_ptr<Writer>> writers;
  WriterList& list = writer_list();
  const Lock lock(list.mutex);
  writers.reserve(list.writers.size());
  for (const auto& known : list.writers) {
    if (auto writer = known.lock()) writers.push_back(std::move(writer));
  }
  return writers;
}

std::vector<std::shared_ptr<Writer>> writers_of_same_store(const Writer& writer) {
  std::vector<std::shared_ptr<Writer>> writers = all_writers();
  std::erase_if(writers, [&](const auto& other) { return &other->open_store() != &writer.open_store(); });
  return writers;
}

void flush_siblings(const Writer& writer) {
  for (const auto& sibling : writers_of_same_store(writer)) {
    if (sibling.get() != &writer) sibling->flush_quietly(kForever);
  }
}

void flush_all_writers() {
  std::exception_ptr first;
  for (const auto& writer : all_writers()) {
    try {
      writer->flush_quietly(kForever);
    } catch (const NotFoundError& error) {
      writer->report_loss(error);  // no retry can bring a deleted store back
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

bool flush_at_exit() {
  SigtermGuard::yield_to_signal();
  const Uninterruptible quiet;
  for (const auto& writer : all_writers()) {
    try {
      writer->flush_quietly(kForever);
    } catch (const std::exception& error) {
      writer->report_loss(error);
    }
  }
  return process_with_loss == getpid();
}

void note_lost_changes() { process_with_loss = getpid(); }

void lock_writers_for_fork() { writer_list().mutex.lock(); }

void unlock_writers_after_fork(bool in_child) {
  if (in_child) writer_list().writers.clear();
  writer_list().mutex.unlock();
}

}  // namespace replaydb
