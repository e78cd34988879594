#include "sampling/clause_text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <stdexcept>

#include "base/numbers.h"
#include "schema/names.h"

namespace replaydb {
namespace {

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpaces) + 1));
}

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
  std::string word = text;
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (word == "true" || word == "false") return int64_t{word == "true" ? 1 : 0};
  if (const auto whole = as_whole<int64_t>(text)) return *whole;
  if (const auto large = as_whole<uint64_t>(text)) return *large;
  return parse_real(text);
}

}  // namespace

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
    return known.name == clause.field || plain_name(known.name) == clause.field;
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

}  // namespace replaydb
