#include "schema/metadata.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.h"
#include "replaydb/field.h"

namespace replaydb {
namespace {

// Returns the index after the JSON string that begins at `at`, or `at + 1` if no string begins there.
size_t end_of_token(std::string_view json, size_t at) {
  if (json[at++] != '"') return at;
  while (at < json.size() && json[at] != '"') at += json[at] == '\\' ? 2 : 1;
  return std::min(at + 1, json.size());
}

// Cuts a compact list into its values, or a compact object into its keys and values in turn.
class JsonItems {
 public:
  explicit JsonItems(std::string_view container) : rest_(container.substr(1, container.size() - 2)) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }

  std::string_view take() {
    size_t end = 0;
    for (int depth = 0; end < rest_.size(); end = end_of_token(rest_, end)) {
      const char letter = rest_[end];
      if (depth == 0 && (letter == ',' || letter == ':')) break;
      if (letter == '{' || letter == '[') ++depth;
      if (letter == '}' || letter == ']') --depth;
    }
    return std::exchange(rest_, rest_.substr(std::min(end + 1, rest_.size()))).substr(0, end);
  }

 private:
  std::string_view rest_;
};

bool is_json_object(std::string_view json) { return json.starts_with('{'); }
bool is_json_list(std::string_view json) { return json.starts_with('['); }
std::string decode_key(std::string_view json) { return nlohmann::json::parse(json).get<std::string>(); }

using JsonMembers = std::map<std::string, std::string_view>;

JsonMembers members_of(std::string_view object) {
  JsonMembers members;
  for (JsonItems items(object); !items.empty();) {
    const std::string key = decode_key(items.take());
    const bool is_new = members.emplace(key, items.take()).second;
    if (!is_new) fail<std::invalid_argument>("metadata has the key {} twice in one object", quote(key));
  }
  return members;
}

void check_nested_values(std::string_view json, size_t depth) {
  if (!is_json_object(json) && !is_json_list(json)) return;
  require(depth <= kMaxMetadataDepth, "metadata may be nested {} levels deep", kMaxMetadataDepth);
  if (is_json_object(json)) members_of(json);
  for (JsonItems items(json); !items.empty();) check_nested_values(items.take(), depth + 1);
}

// Spelling and the order of keys do not count, so 30 is the same as 30.0.
bool is_same_json(std::string_view ours, std::string_view theirs) {
  if (ours == theirs) return true;
  if (is_json_object(ours) && is_json_object(theirs)) {
    return std::ranges::equal(members_of(ours), members_of(theirs), [](const auto& our, const auto& their) {
      return our.first == their.first && is_same_json(our.second, their.second);
    });
  }
  if (is_json_list(ours) && is_json_list(theirs)) {
    JsonItems our(ours);
    JsonItems their(theirs);
    while (!our.empty() && !their.empty()) {
      if (!is_same_json(our.take(), their.take())) return false;
    }
    return our.empty() && their.empty();
  }
  const auto is_container = [](std::string_view json) { return is_json_object(json) || is_json_list(json); };
  const auto is_integer = [](std::string_view json) {
    return json.find_first_not_of("-0123456789") == std::string_view::npos;
  };
  // The parser would round integers of more than 64 bits, and two that differ could then be equal.
  if (is_container(ours) || is_container(theirs) || (is_integer(ours) && is_integer(theirs))) return false;
  if (nlohmann::json::parse(ours) != nlohmann::json::parse(theirs)) return false;
  if (is_integer(theirs)) std::swap(ours, theirs);
  if (!is_integer(ours)) return true;
  // The parser's comparison rounded the integer to a float, so the float's exact digits decide.
  const auto real = nlohmann::json::parse(theirs).get<double>();
  return real == 0 || fmt::format("{:.0f}", real) == ours;
}

}  // namespace

std::string compact_metadata(std::string_view json) {
  std::string compact;
  for (size_t at = 0, end = 0; at < json.size(); at = end) {
    end = end_of_token(json, at);
    if (std::string_view(" \t\n\r").find(json[at]) != std::string_view::npos) continue;
    require(compact.size() + end - at <= kMaxMetadataBytes,
            "metadata may take 1 MiB as JSON; keep larger data in a field or in a checkpoint's state");
    compact += json.substr(at, end - at);
  }
  // The parser takes a zero byte for the end of the text.
  require(is_json_object(compact) && compact.find('\0') == std::string::npos && nlohmann::json::accept(json),
          "metadata must be a JSON object in UTF-8, with finite numbers; got {}",
          quote(json.substr(0, 1024)));
  check_nested_values(compact, 1);
  return compact;
}

void CommonMetadata::add(std::string_view compact_json) {
  json_ = json_.empty() ? std::string(compact_json) : intersect(json_, compact_json);
}

std::string CommonMetadata::intersect(std::string_view ours, std::string_view theirs) {
  if (ours == theirs) return std::string(ours);
  JsonMembers unmatched = members_of(theirs);
  std::string kept;
  for (JsonItems items(ours); !items.empty();) {
    const std::string_view spelling = items.take();
    const std::string_view value = items.take();
    const std::string key = decode_key(spelling);
    const auto other = unmatched.extract(key);
    const char* comma = kept.empty() ? "" : ",";
    if (other && is_json_object(value) && is_json_object(other.mapped())) {
      path_.push_back(key);
      kept += fmt::format("{}{}:{}", comma, spelling, intersect(value, other.mapped()));
      path_.pop_back();
    } else if (other && is_same_json(value, other.mapped())) {
      kept += fmt::format("{}{}:{}", comma, spelling, value);
    } else {
      leave_out(key);
    }
  }
  for (const auto& [key, value] : unmatched) leave_out(key);
  return "{" + kept + "}";
}

// Each name repeats the keys above it, so all names together could be far larger than the metadata.
void CommonMetadata::leave_out(const std::string& key) {
  if (left_out_bytes_ >= kMaxMetadataBytes) return;
  path_.push_back(key);
  const auto [name, is_new] = left_out_.insert(join_name(path_));
  if (is_new) left_out_bytes_ += name->size();
  path_.pop_back();
}

}  // namespace replaydb
