#include "api/episode_choice.h"
#include "base/fail.h"
#include "bindings.h"

namespace replaydb::python {
namespace {

using Clauses = std::vector<std::tuple<std::string, std::string, nb::list>>;
using MatchName = std::optional<std::string>;
// All that a view needs of an episode, in a form that pickles: its first and last ids, its stream, whether it
// is open, and its tail.
using Bookmark =
    std::tuple<int64_t, int64_t, int64_t, bool, uint64_t, uint64_t, uint64_t, uint16_t, uint16_t>;

// The Python layer has made each operand a str, an int of 64 bits or a float.
Clause::Operand operand_of(nb::handle value) {
  if (PyUnicode_Check(value.ptr())) {
    const nb::bytes text = encode_text(value);
    return std::string(text.c_str(), text.size());
  }
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  int64_t small = 0;
  return nb::try_cast(value, small) ? Clause::Operand(small) : nb::cast<uint64_t>(value);
}

std::vector<Clause> clauses_of(const Clauses& where) {
  std::vector<Clause> clauses;
  for (const auto& [field, test, operands] : where) {
    Clause& clause = clauses.emplace_back(Clause{field, parse_operator(test)});
    for (const nb::handle operand : operands) clause.operands.push_back(operand_of(operand));
  }
  return clauses;
}

std::optional<Match> match_of(const MatchName& name) {
  return name ? std::optional(parse_match(*name)) : std::nullopt;
}

std::optional<std::vector<int64_t>> list_of(const MaybeVector<int64_t>& numbers) {
  if (!numbers) return {};
  return std::vector(numbers->data(), numbers->data() + numbers->size());
}

std::vector<std::string> words_of(const std::vector<nb::bytes>& encoded) {
  std::vector<std::string> words;
  words.reserve(encoded.size());
  for (const nb::bytes& word : encoded) words.emplace_back(word.c_str(), word.size());
  return words;
}

Bookmark bookmark_of(const Episode& episode) {
  const Episode::Tail& tail = episode.tail;
  return {episode.first_id,   episode.last_id, episode.stream,    episode.ending == Ending::open,
          tail.generation,    tail.last_seq,   tail.seen_end_seq, tail.time_in_episode,
          tail.time_in_stream};
}

Episode episode_of(const Bookmark& bookmark) {
  Episode episode;
  Episode::Tail& tail = episode.tail;
  bool is_open = false;
  std::tie(episode.first_id, episode.last_id, episode.stream, is_open, tail.generation, tail.last_seq,
           tail.seen_end_seq, tail.time_in_episode, tail.time_in_stream) = bookmark;
  episode.ending = is_open ? Ending::open : Ending::ended;
  return episode;
}

// Each item is an Episode or its bookmark.
Episodes episodes_of(const nb::iterable& items) {
  std::vector<Episode> episodes;
  for (const nb::handle item : items)
    episodes.push_back(nb::isinstance<Episode>(item) ? nb::cast<Episode>(item)
                                                     : episode_of(nb::cast<Bookmark>(item)));
  return episodes;
}

std::optional<std::vector<Bookmark>> bookmarks_of(const View& view) {
  std::optional<Episodes> episodes = view.options().episodes;
  if (!episodes) return {};
  std::vector<Bookmark> bookmarks;
  while (const auto episode = episodes->next()) bookmarks.push_back(bookmark_of(*episode));
  return bookmarks;
}

}  // namespace

void bind_views(nb::module_& module, nb::class_<Store, Readable>& store) {
  using namespace nb::literals;

  nb::class_<Episode>(module, "Episode")
      .def_ro("number", &Episode::number)
      .def_ro("length", &Episode::length)
      .def_ro("complete", &Episode::complete)
      .def_ro("stream", &Episode::stream)
      .def_ro("total_reward", &Episode::total_reward);

  nb::class_<Episodes>(module, "Episodes").def("next", &Episodes::next, Released());

  nb::class_<View, Readable>(module, "View")
      .def(
          "episodes", [](const View& self, const MatchName& match) { return self.episodes(match_of(match)); },
          "match"_a.none())
      .def("bookmarks", bookmarks_of, Released());

  store
      .def(
          "episodes",
          [](const Store& self, const Clauses& where, const MatchName& match,
             const MaybeVector<int64_t>& numbers, const MaybeVector<int64_t>& ids) {
            const EpisodeOptions options{clauses_of(where), match_of(match), list_of(numbers), list_of(ids)};
            return without_gil([&] { return self.episodes(options); });
          },
          "where"_a, "match"_a.none(), "numbers"_a.none(), "ids"_a.none())
      .def(
          "choose_episodes",
          [](const Store& self, const std::vector<nb::bytes>& where, const MatchName& match,
             const std::vector<nb::bytes>& episodes) {
            const EpisodeChoice choice{words_of(episodes), words_of(where), match_of(match)};
            return without_gil([&] { return choose_episodes(self, choice); });
          },
          "where"_a, "match"_a.none(), "episodes"_a)
      .def(
          "drop_episodes",
          [](const Store& self, const nb::iterable& items, const MatchName& name) {
            const std::optional<Match> match = match_of(name);
            const Episodes episodes = episodes_of(items);
            return without_gil([&] { return self.drop_episodes(episodes, match); });
          },
          "episodes"_a, "match"_a.none())
      .def(
          "view",
          [](const Store& self, const Clauses& where, const std::optional<nb::iterable>& items) {
            ViewOptions options{clauses_of(where)};
            if (items) options.episodes = episodes_of(*items);
            return without_gil([&] { return self.view(std::move(options)); });
          },
          "where"_a, "episodes"_a.none());
}

}  // namespace replaydb::python
