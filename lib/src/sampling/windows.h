#pragma once

#include "gather/kept_rows.h"
#include "gather/worker_group.h"
#include "sampling/window_list.h"

namespace replaydb {

// The limits on trying random starts: how many tries a window is worth, and how many steps a round may
// follow.
inline constexpr size_t kTriesPerWindow = 256;
inline constexpr size_t kMaxSpareSteps = 64 * kKiB;

// Draws windows, which are runs of consecutive steps of one stream. It tries random starts while those mostly
// work, and draws from its WindowList when valid windows are rare. Both ways give the same distribution, and
// neither depends on where segments happen to begin. Where failed starts cost more than the windows do, the
// list also sorts them out before their rows are read, which changes no draw. It belongs to a ReadContext, so
// one thread calls it at a time, in the snapshot that the worker group reads.
class Windows {
 public:
  struct Drawn {
    std::span<int64_t> seqs;           // [n, length], with kPadding past a window's end
    std::span<float> masses;           // [n]
    std::span<const std::byte*> rows;  // the row of each seq, for the Gatherer; or empty
    KeptRows& kept;
  };
  enum class Listing { any, only_prepared };

  explicit Windows(WorkerGroup& worker_group) : worker_group_(worker_group), list_(worker_group.rows()) {}

  // Returns false if the draw needs the WindowList, the list is not prepared, and `listing` is only_prepared.
  bool draw(const WindowRule& rule, const Selector& selector, Random& random, const Drawn& out,
            Listing listing);
  // Gives the same result as draw(), from starts that the selector has drawn in advance. Returns false if too
  // few of them begin a window.
  bool draw_among(const WindowRule& rule, std::span<const int64_t> starts,
                  std::span<const float> start_masses, const Drawn& out);
  // Fills `out` with the padded windows of `starts`.
  void fill_padded(const WindowRule& rule, std::span<const int64_t> starts, const Drawn& out) {
    follow(rule, starts, SIZE_MAX, out);
  }
  [[nodiscard]] WindowList& list() { return list_; }

 private:
  using NextStarts = std::function<void(std::span<int64_t> starts, std::span<float> masses)>;

  // Returns how many windows it found.
  size_t try_starts(const WindowRule& rule, size_t most_tries, const NextStarts& next_starts,
                    const Drawn& out, Listing listing);
  [[nodiscard]] bool outweighs_list(const WindowRule& rule, size_t windows) const;
  [[nodiscard]] bool may_ask_list(const WindowRule& rule, Listing listing) const;
  // Returns whether each start has a window.
  std::vector<bool> follow(const WindowRule& rule, std::span<const int64_t> starts, size_t longest_time,
                           const Drawn& out);

  WorkerGroup& worker_group_;
  WindowList list_;
  uint64_t waste_ = 0;           // the cost of this draw's failed starts, counted in consecutive rows
  uint64_t waste_unlisted_ = 0;  // the cost of earlier draws' failed starts that the list would have saved
};

}  // namespace replaydb
