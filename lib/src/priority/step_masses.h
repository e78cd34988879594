#pragma once

#include "priority/mass_tree.h"
#include "priority/scale.h"
#include "snapshot/snapshot.h"

namespace replaydb {

// Owns the sum tree with the mass of each step of a snapshot. The masses come from the committed priority
// log, then the write buffers, then the updates that are not committed yet. The tree is built on first use
// and is not shared, so no other process can leave it half changed. Only one thread at a time may call it,
// with snapshots in the order in which they were made. In a handle, the mutex of Priorities ensures both.
class StepMasses {
 public:
  struct Update {
    uint64_t seq;
    float mass;
  };

  StepMasses(std::optional<PrioritySettings> wanted, uint64_t memory) : wanted_(wanted), memory_(memory) {}

  // Renumbers the pending updates whose steps other writers' commits have moved to later seqs. Call it with
  // the snapshot that each of the handle's own commits starts from, and with each snapshot before passing
  // that snapshot to the calls below.
  void follow(const Snapshot& snapshot);

  // Throws StaleSnapshot if the snapshot's log is gone.
  const MassTree& tree(const Snapshot& snapshot);
  void update(const Snapshot& snapshot, std::span<const Update> updates);

  [[nodiscard]] const std::vector<Update>& pending() const { return pending_; }  // oldest first
  [[nodiscard]] uint64_t updates_ever() const { return updates_ever_; }
  // Notes that the oldest `updates` pending updates are in the log now. The tree already has them, so it need
  // not replay the records before `next_serial`.
  void note_commit(size_t updates, uint64_t next_serial);

  [[nodiscard]] bool loaded() const { return tree_ != nullptr; }
  [[nodiscard]] uint64_t memory_bytes() const {
    return (tree_ ? tree_->memory_bytes() : 0) + pending_.capacity() * sizeof(Update);
  }

 private:
  void catch_up(const Snapshot& snapshot);
  void move_range(const Snapshot& snapshot);
  uint64_t replay(const Snapshot& snapshot);
  void follow_drops(const Snapshot& snapshot);
  void set_if_live(uint64_t seq, float mass);
  void apply(const LogRecord& record);
  void write_clipped(uint64_t first, std::span<const float> masses, uint64_t from);

  std::optional<PrioritySettings> wanted_;
  uint64_t memory_;
  std::optional<BufferPosition> followed_;
  std::vector<Update> pending_;
  uint64_t updates_ever_ = 0;
  std::unique_ptr<MassTree> tree_;
  uint64_t begin_seq_ = 0;  // the tree covers the seqs in [begin_seq_, end_seq_)
  uint64_t end_seq_ = 0;
  // The tree's masses from this seq on are out of date, because their steps have moved.
  uint64_t trusted_end_seq_ = 0;
  uint64_t next_serial_ = 0;
  std::shared_ptr<const Drops> drops_;  // the dropped steps, which have no mass in the tree
};

}  // namespace replaydb
