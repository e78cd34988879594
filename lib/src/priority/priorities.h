#pragma once

#include <memory>
#include <optional>

#include "priority/mass_tree.h"
#include "read/catalog.h"

namespace replaydb {

// The store changed under a read, which must start again after a refresh.
struct StaleView : std::exception {};

// A handle's masses: the committed log, then its own drafts and updates. The tree is private to the handle
// and built on first use, so no other process can leave it half changed.
class Priorities {
 public:
  struct Update {
    uint64_t seq;
    float mass;
  };

  // `wanted` applies until the store has settings of its own.
  Priorities(const Catalog& catalog, std::optional<PrioritySettings> wanted, uint64_t memory)
      : catalog_(catalog), wanted_(wanted), memory_(memory) {}

  [[nodiscard]] const std::optional<PrioritySettings>& settings() const {
    return catalog_.root().priorities ? catalog_.root().priorities : wanted_;
  }
  // Throws unless the store has priorities and all of these are valid.
  void check(std::span<const double> priorities) const;
  [[nodiscard]] float mass(double priority) const;
  [[nodiscard]] double priority(float mass) const;
  [[nodiscard]] double largest() const { return std::max(largest_, catalog_.version().largest_priority); }
  void raise_largest(double priority) { largest_ = std::max(largest_, priority); }
  [[nodiscard]] float mass_of_largest();

  void update(std::span<const Update> updates);
  void follow(const Catalog::Change& change);
  // The records before `serial` are this handle's own, and the tree has them already.
  void skip_log_to(uint64_t serial) { next_serial_ = serial; }

  // Up to date with the catalog.
  const MassTree& tree();
  [[nodiscard]] bool loaded() const { return tree_ != nullptr; }
  [[nodiscard]] uint64_t memory_bytes() const {
    return (tree_ ? tree_->memory_bytes() : 0) + pending.capacity() * sizeof(Update);
  }

  std::vector<Update> pending;  // not committed yet

 private:
  void catch_up();
  void move_range();
  uint64_t replay();
  void apply(const LogRecord& record);
  void write_clipped(uint64_t first, std::span<const float> masses, uint64_t from);

  const Catalog& catalog_;
  std::optional<PrioritySettings> wanted_;
  uint64_t memory_;
  double largest_ = 0;
  std::pair<double, float> known_mass_{-1, 0};
  std::unique_ptr<MassTree> tree_;
  uint64_t begin_seq_ = 0;  // the tree covers these steps
  uint64_t end_seq_ = 0;
  uint64_t trusted_end_seq_ = 0;
  uint64_t next_serial_ = 0;
};

}  // namespace replaydb
