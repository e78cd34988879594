#include "priority/priorities.h"

#include <cfloat>

#include "base/waiting.h"
#include "priority/power.h"
#include "storage/audit.h"

namespace replaydb {

void Priorities::check(std::span<const double> priorities) const {
  if (!settings()) {
    fail<SchemaError>("store {} has no priorities; open it with priority_alpha",
                      quote(catalog_.directory().native()));
  }
  double most = 0;
  for (const double priority : priorities) {
    require(priority >= 0 && std::isfinite(priority), "a priority must be finite and not negative, got {}",
            priority);
    most = std::max(most, priority);
  }
  require(std::pow(most + settings()->eps, settings()->alpha) <= FLT_MAX,
          "priority {} is too large: its mass must fit float32", most);
}

float Priorities::mass(double priority) const {
  const double mass = power(priority + settings()->eps, settings()->alpha);
  return mass == 0 ? 0 : static_cast<float>(std::max<double>(mass, FLT_MIN));
}

double Priorities::priority(float mass) const {
  const auto [alpha, eps] = *settings();
  return alpha == 0 ? 1 : std::max(0.0, std::pow(mass, 1 / alpha) - eps);
}

float Priorities::mass_of_largest() {
  if (known_mass_.first != largest()) known_mass_ = {largest(), mass(largest())};
  return known_mass_.second;
}

void Priorities::update(std::span<const Update> updates) {
  if (tree_) tree();
  pending.insert(pending.end(), updates.begin(), updates.end());
  if (!tree_) return;
  try {
    for (const Update& update : updates) tree_->set(update.seq, update.mass);
  } catch (...) {
    tree_.reset();
    throw;
  }
}

void Priorities::follow(const Catalog::Change& change) {
  if (change.replaced) {
    tree_.reset();
    if (catalog_.drafts.empty() && pending.empty()) largest_ = 0;
  }
  if (change.shift == 0) return;
  trusted_end_seq_ = std::min(trusted_end_seq_, change.shift_from);
  for (Update& update : pending) update.seq += update.seq >= change.shift_from ? change.shift : 0;
}

const MassTree& Priorities::tree() {
  try {
    catch_up();
    tree_->settle();
  } catch (...) {
    tree_.reset();
    throw;
  }
  return *tree_;
}

void Priorities::catch_up() {
  const Version& version = catalog_.version();
  const bool fresh = !tree_ || catalog_.begin_seq() < begin_seq_;
  if (fresh) {
    tree_.reset();
    tree_ = std::make_unique<MassTree>(catalog_.size(), memory_, catalog_.directory());
    begin_seq_ = end_seq_ = trusted_end_seq_ = catalog_.begin_seq();
    next_serial_ = 0;
  }
  const bool shifted = trusted_end_seq_ < end_seq_;
  uint64_t drafts_from = trusted_end_seq_;
  move_range();
  const bool has_records = !version.log.empty() && version.log.ranges.back().end > next_serial_;
  if (fresh && has_records && catalog_.salvaged() == nullptr) {
    const Uninterruptible handle_is_locked;
    check_page_numbers(catalog_.file());
  }
  const uint64_t replayed = has_records ? replay() : 0;
  if (fresh && replayed != version.log_bytes) fail<CorruptError>("the priority log is incomplete");
  next_serial_ = catalog_.root().next_serial;
  const bool overwritten = fresh || shifted || has_records;
  if (overwritten) drafts_from = begin_seq_;
  for (const auto& draft : catalog_.drafts) {
    write_clipped(draft->end_seq() - draft->masses.size(), draft->masses, std::max(drafts_from, begin_seq_));
  }
  for (size_t i = 0; overwritten && i < pending.size(); ++i) {
    if (pending[i].seq >= begin_seq_ && pending[i].seq < end_seq_)
      tree_->set(pending[i].seq, pending[i].mass);
  }
}

// Evicted steps get no mass, and new ones that of priority 1 until a record or a draft says otherwise.
void Priorities::move_range() {
  const uint64_t begin_seq = catalog_.begin_seq();
  const uint64_t end_seq = catalog_.end_seq();
  tree_->fill(begin_seq_, std::min(begin_seq, end_seq_), 0);
  const uint64_t kept_end = std::max(trusted_end_seq_, begin_seq);
  if (end_seq - begin_seq > tree_->slots()) {
    auto larger = std::make_unique<MassTree>(end_seq - begin_seq, memory_, catalog_.directory());
    std::vector<float> masses;
    for (uint64_t seq = begin_seq; seq < kept_end; seq += masses.size()) {
      masses.resize(std::min<uint64_t>(kept_end - seq, 65536));
      tree_->read(seq, masses);
      larger->write(seq, masses);
    }
    tree_ = std::move(larger);
  }
  if (kept_end < end_seq) tree_->fill(kept_end, end_seq, mass(1));
  begin_seq_ = begin_seq;
  end_seq_ = trusted_end_seq_ = end_seq;
}

uint64_t Priorities::replay() {
  const Version& version = catalog_.version();
  uint64_t replayed = 0;
  for (bool whole = false; !whole;) {
    std::vector<LogRecord> records;
    uint64_t bytes = 0;
    uint64_t next = 0;
    const SerialSet wanted = version.log.from(next_serial_);
    if (wanted.empty()) break;
    whole = catalog_.read_lmdb([&](const LmdbReader& reader) {
      const Root root = reader.root();
      const bool held = catalog_.checkpoint()
                            ? root.checkpoints.contains(catalog_.checkpoint()->serial)
                            : root.epoch == catalog_.root().epoch && wanted.without(root.live.log).empty();
      if (!held) throw StaleView{};
      records.clear();
      bytes = 0;
      return reader.scan(Kind::log, wanted, [&](const Stored& value) {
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

void Priorities::apply(const LogRecord& record) {
  if (record.seqs.empty()) return write_clipped(record.first_seq, record.masses, begin_seq_);
  for (size_t i = 0; i < record.seqs.size(); ++i) {
    if (record.seqs[i] >= begin_seq_ && record.seqs[i] < end_seq_)
      tree_->set(record.seqs[i], record.masses[i]);
  }
}

void Priorities::write_clipped(uint64_t first, std::span<const float> masses, uint64_t from) {
  const uint64_t begin = std::max(first, from);
  const uint64_t end = std::min(first + masses.size(), end_seq_);
  if (begin < end) tree_->write(begin, masses.subspan(begin - first, end - begin));
}

}  // namespace replaydb
