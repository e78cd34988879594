#include "support/selection.h"

namespace replaydb::cli {

CLI::Option* add_episode_option(CLI::App& command, EpisodeChoice& choice, const char* help) {
  return add_names(command, "--episode", choice.episodes, help)->type_name("N");
}

CLI::Option* add_where_option(CLI::App& command, EpisodeChoice& choice, const char* help) {
  CLI::Option* where = add_names(command, "--where", choice.where, help)->type_name("TEST");
  add_value(command, "--match", "HOW", choice.match, parse_match,
            "Which steps must meet --where: any, all or last")
      ->needs(where);
  return where;
}

uint64_t resolve_index(int64_t index, uint64_t count, const char* owner, const char* noun) {
  const int64_t resolved = index < 0 ? index + static_cast<int64_t>(count) : index;
  if (resolved >= 0 && static_cast<uint64_t>(resolved) < count) return resolved;
  throw NotFoundError(
      fmt::format("there is no {} {}: the {} has {}", noun, index, owner, counted(count, noun)));
}

}  // namespace replaydb::cli
