#include "priority/step_masses.h"

#include "base/waiting.h"
#include "lmdb/audit.h"

namespace replaydb {

void StepMasses::follow(const Snapshot& snapshot) {
  const BufferPosition now(snapshot);
  const auto before = std::exchange(followed_, now);
  if (!before || before->generation != now.generation) {
    tree_.reset();
    pending_.clear();
    return;
  }
  if (before->reloads != now.reloads) tree_.reset();
  // The handle's own commit came first, and the other writers' pushed its remaining write buffers back.
  const uint64_t moved_from = before->moved_from(now);
  const uint64_t shift = now.committed_end_seq - moved_from;
  if (shift == 0) return;
  trusted_end_seq_ = std::min(trusted_end_seq_, moved_from);
  // Committed steps can disappear again if their commit could not be synced.
  std::erase_if(pending_, [&](const Update& update) {
    return update.seq >= now.committed_end_seq && update.seq < moved_from;
  });
  for (Update& update : pending_) update.seq += update.seq >= moved_from ? shift : 0;
}

const MassTree& StepMasses::tree(const Snapshot& snapshot) {
  try {
    catch_up(snapshot);
    tree_->settle();
  } catch (...) {
    tree_.reset();
    throw;
  }
  return *tree_;
}

void StepMasses::update(const Snapshot& snapshot, std::span<const Update> updates) {
  if (tree_) tree(snapshot);
  pending_.insert(pending_.end(), updates.begin(), updates.end());
  updates_ever_ += updates.size();
  if (!tree_) return;
  try {
    for (const Update& update : updates) tree_->set(update.seq, update.mass);
  } catch (...) {
    tree_.reset();
    throw;
  }
}

void StepMasses::note_commit(size_t updates, uint64_t next_serial) {
  invariant(updates <= pending_.size(), "committed updates were pending");
  pending_.erase(pending_.begin(), pending_.begin() + static_cast<ptrdiff_t>(updates));
  next_serial_ = std::max(next_serial_, next_serial);
}

void StepMasses::catch_up(const Snapshot& snapshot) {
  const Version& version = snapshot.version();
  const bool fresh = !tree_ || snapshot.begin_seq() < begin_seq_;
  if (fresh) {
    tree_.reset();
    tree_ =
        std::make_unique<MassTree>(snapshot.end_seq() - snapshot.begin_seq(), memory_, snapshot.directory());
    begin_seq_ = end_seq_ = trusted_end_seq_ = snapshot.begin_seq();
    next_serial_ = 0;
    drops_ = std::make_shared<Drops>();
  }
  const bool shifted = trusted_end_seq_ < end_seq_;
  uint64_t buffers_from = trusted_end_seq_;
  move_range(snapshot);
  follow_drops(snapshot);
  const bool has_records = !version.log.empty() && version.log.ranges.back().end > next_serial_;
  if (fresh && has_records && snapshot.data().salvaged == nullptr) {
    const Uninterruptible caller_holds_a_mutex;
    check_page_numbers(snapshot.file());
  }
  const uint64_t replayed = has_records ? replay(snapshot) : 0;
  if (fresh && replayed != version.log_bytes) fail<CorruptError>("the priority log is incomplete");
  next_serial_ = snapshot.root().next_serial;
  const bool overwritten = fresh || shifted || has_records;
  if (overwritten) buffers_from = begin_seq_;
  for (uint64_t end_seq = snapshot.committed_end_seq();
       const auto& [write_buffer, fill] : snapshot.write_buffers()) {
    end_seq += fill.rows;
    write_clipped(end_seq - fill.masses.size(), fill.masses, std::max(buffers_from, begin_seq_));
  }
  for (size_t i = 0; overwritten && i < pending_.size(); ++i) set_if_live(pending_[i].seq, pending_[i].mass);
}

void StepMasses::follow_drops(const Snapshot& snapshot) {
  if (drops_ == snapshot.changes().drops) return;
  const auto earlier = std::exchange(drops_, snapshot.changes().drops);
  std::vector<float> masses;
  drops_->steps.each_changed_chunk(earlier->steps, [&](uint64_t begin, uint64_t end) {
    masses.resize(end - begin);
    tree_->read(begin, masses);
    write_clipped(begin, masses, begin_seq_);
  });
}

void StepMasses::set_if_live(uint64_t seq, float mass) {
  if (seq >= begin_seq_ && seq < end_seq_ && !drops_->steps.contains(seq)) tree_->set(seq, mass);
}

// Evicted steps lose their mass. New steps get the mass of priority 1, until a log record or a write buffer
// says otherwise.
void StepMasses::move_range(const Snapshot& snapshot) {
  const uint64_t begin_seq = snapshot.begin_seq();
  const uint64_t end_seq = snapshot.end_seq();
  tree_->fill(begin_seq_, std::min(begin_seq, end_seq_), 0);
  const uint64_t kept_end = std::max(trusted_end_seq_, begin_seq);
  if (end_seq - begin_seq > tree_->slots()) {
    auto larger = std::make_unique<MassTree>(end_seq - begin_seq, memory_, snapshot.directory());
    std::vector<float> masses;
    for (uint64_t seq = begin_seq; seq < kept_end; seq += masses.size()) {
      masses.resize(std::min<uint64_t>(kept_end - seq, 65536));
      tree_->read(seq, masses);
      larger->write(seq, masses);
    }
    tree_ = std::move(larger);
  }
  if (kept_end < end_seq) tree_->fill(kept_end, end_seq, priority_scale(snapshot.root(), wanted_)->mass(1));
  begin_seq_ = begin_seq;
  end_seq_ = trusted_end_seq_ = end_seq;
}

uint64_t StepMasses::replay(const Snapshot& snapshot) {
  const Version& version = snapshot.version();
  uint64_t replayed = 0;
  for (bool whole = false; !whole;) {
    std::vector<LogRecord> records;
    uint64_t bytes = 0;
    uint64_t next = 0;
    const SerialSet wanted = version.log.from(next_serial_);
    if (wanted.empty()) break;
    whole = snapshot.data().read_lmdb([&](const LmdbReader& reader) {
      const Root root = reader.root();
      const bool held =
          snapshot.committed().checkpoint
              ? root.checkpoints.contains(snapshot.committed().checkpoint->serial)
              : root.generation_id == snapshot.root().generation_id && wanted.without(root.live.log).empty();
      if (!held) throw StaleSnapshot{};
      records.clear();
      bytes = 0;
      return reader.scan(Kind::log, wanted, [&](const LmdbValue& value) {
        records.push_back(decode_record<LogRecord>(reader.read(value), "the priority log"));
        bytes += log_cost(value.size);
        next = value.key.serial + 1;
        return bytes < 256 * kKiB;
      });
    });
    for (const LogRecord& record : records) apply(record);
    replayed += bytes;
    next_serial_ = next;
  }
  return replayed;
}

void StepMasses::apply(const LogRecord& record) {
  if (record.seqs.empty()) return write_clipped(record.first_seq, record.masses, begin_seq_);
  for (size_t i = 0; i < record.seqs.size(); ++i) set_if_live(record.seqs[i], record.masses[i]);
}

void StepMasses::write_clipped(uint64_t first, std::span<const float> masses, uint64_t from) {
  const uint64_t begin = std::max(first, from);
  const uint64_t end = std::min(first + masses.size(), end_seq_);
  if (begin >= end) return;
  masses = masses.subspan(begin - first, end - begin);
  if (drops_->steps.count(begin, end) == 0) return tree_->write(begin, masses);
  std::vector<float> live(masses.begin(), masses.end());
  Ranking(drops_->steps, Ranking::Of::others, begin, end).mask(begin, live);
  tree_->write(begin, live);
}

}  // namespace replaydb
