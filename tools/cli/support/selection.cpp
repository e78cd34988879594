#include "support/selection.h"

#include <charconv>

namespace replaydb::cli {
namespace {

std::string trimmed(std::string_view text) { return CLI::detail::trim_copy(std::string(text)); }

// Quotes keep a text's outer spaces and its commas.
std::vector<std::string> split_values(const std::string& text, bool several) {
  std::vector<std::string> values;
  for (size_t at = 0; at <= text.size();) {
    at = std::min(text.find_first_not_of(' ', at), text.size());
    const bool quoted = at < text.size() && (text[at] == '"' || text[at] == '\'');
    const size_t close = !quoted   ? std::string::npos
                         : several ? text.find(text[at], at + 1)
                                   : text.rfind(text[at]);
    const size_t end = several
                           ? std::min(text.find(',', close != std::string::npos ? close : at), text.size())
                           : text.size();
    const std::string value = trimmed(std::string_view(text).substr(at, end - at));
    const bool is_whole = quoted && value.size() >= 2 && value.back() == value.front();
    values.push_back(is_whole ? value.substr(1, value.size() - 2) : value);
    at = end + 1;
  }
  return values;
}

template <class T>
std::optional<T> as_whole(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

Clause::Operand parse_operand(const std::string& text) {
  if (const std::string word = CLI::detail::to_lower(text); word == "true" || word == "false")
    return int64_t{word == "true" ? 1 : 0};
  if (const auto whole = as_whole<int64_t>(text)) return *whole;
  if (const auto large = as_whole<uint64_t>(text)) return *large;
  return parse_real(text);
}

Clause parse_clause(const std::string& text, const std::vector<Field>& fields) {
  const size_t symbol = text.find_first_of("=!<>");
  const size_t word = text.find(" in ");
  const size_t at = std::min(symbol, word);
  if (at == std::string::npos)
    throw std::invalid_argument(
        "expected a field, an operator and a value, such as 'success==true' or 'task in push,lift'");
  const size_t end = at == word ? at + 3 : at + (text.find_first_of("=<>", at + 1) == at + 1 ? 2 : 1);
  Clause clause{trimmed(text.substr(0, at)), parse_operator(trimmed(text.substr(at, end - at)))};
  const auto field = std::ranges::find_if(fields, [&](const Field& known) {
    return known.name == clause.field || CLI::detail::join(split_name(known.name), ".") == clause.field;
  });
  std::string values = trimmed(text.substr(end));
  const bool several = clause.test == Operator::in;
  if (!values.ends_with('"') && !values.ends_with('\'') && values.find_first_of("=<>") != std::string::npos)
    throw std::invalid_argument("expected one comparison; repeat --where for more, or put a text in quotes");
  if (several && ((values.starts_with('[') && values.ends_with(']')) ||
                  (values.starts_with('(') && values.ends_with(')'))))
    values = values.substr(1, values.size() - 2);
  for (const std::string& value : split_values(values, several))
    clause.operands.push_back(field == fields.end() || field->dtype == DType::text ? value
                                                                                   : parse_operand(value));
  return clause;
}

}  // namespace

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

Episode find_episode(const Store& store, const std::string& which) {
  std::optional<Episode> found;
  if (which == "best" || which == "worst") {
    const EpisodeSummary summary = summarize_episodes(store);
    found = which == "best" ? summary.best : summary.worst;
  } else {
    found = store.episodes({.numbers = std::vector{parse_index(which)}}).next();
  }
  if (!found) throw NotFoundError(fmt::format("the store has no episode '{}'", which));
  return *found;
}

std::string parse_episode_name(std::string_view text) {
  try {
    if (text != "best" && text != "worst") parse_index(text);
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(fmt::format("expected a number, 'best' or 'worst', got '{}'", text));
  }
  return std::string(text);
}

Episodes episodes_where(const Store& store, const EpisodeChoice& choice) {
  EpisodeOptions options{.match = choice.match};
  for (const std::string& text : choice.where) {
    try {
      options.where.push_back(parse_clause(text, store.fields()));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("--where '{}': {}", text, error.what()));
    }
  }
  try {
    return store.episodes(options);
  } catch (const SchemaError& error) {
    throw std::invalid_argument(fmt::format("--where: {}", error.what()));
  }
}

Episodes chosen_episodes(const Store& store, const EpisodeChoice& choice) {
  std::vector<Episode> named;
  named.reserve(choice.episodes.size());
  for (const std::string& which : choice.episodes)
    named.push_back(find_episode(store, parse_episode_name(which)));
  if (choice.where.empty()) return named;
  Episodes met = walk_episodes(store, "Searching", episodes_where(store, choice));
  return Episodes([first = Episodes(std::move(named)), met = std::move(met)]() mutable {
    const auto episode = first.next();
    return episode ? episode : met.next();
  });
}

}  // namespace replaydb::cli
