#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

// Descriptions of a store's episodes, and series of them.
namespace replaydb {

struct Clause;

enum class Ending { open, cut, ended };

// Which steps of an episode must meet a condition for the episode to meet it.
enum class Match { any, all, last };
Match parse_match(std::string_view text);  // "any", "all" or "last"

// Describes an episode as it was at the moment when it was found. Store::read gives its steps.
struct Episode {
  // Lets a view recognise an open episode once the last step that the view knew is evicted.
  struct Tail {
    uint64_t generation = 0;
    uint64_t last_seq = 0;
    uint64_t seen_end_seq = 0;  // the episode had no later step before this seq
    uint16_t time_in_episode = 0;
    uint16_t time_in_stream = 0;
  };

  int64_t first_id = 0;
  uint64_t position = 0;  // of its first stored step
  uint64_t length = 0;
  int64_t stream = 0;
  bool complete = false;  // stored from its start to an end flag
  Ending ending = Ending::open;
  bool terminated = false;  // the end flags say that the last state is terminal
  // The sum over all steps, agents and reward fields. Where there are several rewards, NaN counts as absent.
  double total_reward = 0;
  double time = 0;  // Unix seconds of its last step
  int64_t last_id = 0;
  uint64_t number = 0;  // among all episodes; 0 is the oldest when the search began

  // The condition that chose the episode, if any, and how the episode meets that condition.
  std::shared_ptr<const std::vector<Clause>> where{};
  std::optional<Match> match{};
  uint64_t unmatched_steps = 0;
  bool last_step_matches = true;

  // For the library's own use.
  uint64_t first_seq = 0;
  Tail tail{};

  [[nodiscard]] bool matches(Match how) const;
};

// A lazy series of episodes, for one thread. A copy continues from the same place, independently of the
// original.
class Episodes {
 public:
  explicit Episodes(std::function<std::optional<Episode>()> next) : next_(std::move(next)) {}
  Episodes(std::vector<Episode> listed);

  std::optional<Episode> next() { return next_(); }  // nothing at the end

 private:
  std::function<std::optional<Episode>()> next_;
};

// Returns ids that name the episodes that meet `match`, as PruneOptions takes them. Throws
// std::invalid_argument for an episode that meets its condition in only some steps, unless a match was given
// here or when the episode was chosen.
std::vector<int64_t> ids_to_drop(Episodes episodes, std::optional<Match> match = {});

}  // namespace replaydb
