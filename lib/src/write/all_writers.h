#pragma once

#include <memory>
#include <vector>

#include "base/mutex.h"

// Owns the list of a process's Writers, through which they are flushed together: for a checkpoint, before a
// fork, on SIGTERM and at exit. Any thread may call these functions.
namespace replaydb {

class Writer;

void register_writer(const std::shared_ptr<Writer>& writer);
// Returns the writers oldest first, which is the order in which they are locked. Each pointer keeps its
// handle's connection alive.
std::vector<std::shared_ptr<Writer>> all_writers();
std::vector<std::shared_ptr<Writer>> writers_of_same_store(const Writer& writer);  // with `writer` itself

// Flushes the other writers of the same store, for a change that must see all steps that this process has
// added.
void flush_siblings(const Writer& writer);
// Throws the first failure, after it has tried every writer.
void flush_all_writers();
// Reports on stderr what it cannot commit. Returns whether the process has lost changes, now or earlier.
bool flush_at_exit();
// Makes flush_at_exit() return true.
void note_lost_changes();

// These keep the list locked across a fork. A child starts with no writers.
void lock_writers_for_fork() UNCHECKED_LOCKS;
void unlock_writers_after_fork(bool in_child) UNCHECKED_LOCKS;

}  // namespace replaydb
