#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "replaydb/field.h"

// A column's name is its path through nested dicts: components joined by dots, with any dot or backslash in a
// component escaped. These functions hold no state, and any thread may call them.
namespace replaydb {

inline constexpr std::string_view kNextPrefix = "next_";

// Returns "obs" for "obs.camera".
std::string_view root_of(std::string_view name);

// Returns "obs.camera" for "next_obs.camera".
inline std::optional<std::string_view> without_next(std::string_view name) {
  if (!name.starts_with(kNextPrefix)) return {};
  return name.substr(kNextPrefix.size());
}

// Returns X for a next_X, or for a field declared with next_of=X. The schema need not have a field X.
inline std::optional<std::string_view> predecessor_of(const Field& field) {
  return field.next_of ? std::optional<std::string_view>(*field.next_of) : without_next(field.name);
}

// Returns the name without its escapes, as Python users write it.
std::string plain_name(std::string_view name);

// Whether `pattern` is the name or a dict that holds it. The pattern may leave escapes out.
bool covers(std::string_view pattern, std::string_view name);

// Returns the role that a component such as "reward" or "done" has by convention.
Role conventional_role(std::string_view component);

// Whether the component names an end flag for a time limit, or an end flag only for terminal states.
bool means_truncation(std::string_view component);
bool means_termination(std::string_view component);

// Whether the field is a reward or an end flag.
inline bool has_meaning(const Field& field) { return field.role == Role::reward || field.role == Role::end; }

// Throws SchemaError if the name is too long or too deep.
void check_name(std::string_view name);

}  // namespace replaydb
