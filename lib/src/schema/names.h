#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "replaydb/field.h"

namespace replaydb {

inline constexpr std::string_view kNextPrefix = "next_";

// "obs" of "obs.camera".
std::string_view root_of(std::string_view name);

// "obs.camera" of "next_obs.camera".
inline std::optional<std::string_view> without_next(std::string_view name) {
  if (!name.starts_with(kNextPrefix)) return {};
  return name.substr(kNextPrefix.size());
}

// The name of the field that this one would be the successor of.
inline std::optional<std::string_view> predecessor_of(const Field& field) {
  return field.next_of ? std::optional<std::string_view>(*field.next_of) : without_next(field.name);
}

// The name with its escapes removed, as Python users write it.
std::string plain_name(std::string_view name);

// Whether `pattern` is the name or a dict that holds it. The pattern may leave escapes out.
bool covers(std::string_view pattern, std::string_view name);

// The meaning that a name has by convention.
Role conventional_role(std::string_view component);

// Whether the name is that of an end flag for a time limit, or of one for a terminal state alone.
bool means_truncation(std::string_view component);
bool means_termination(std::string_view component);

// Whether the field is a reward or an end flag.
inline bool has_meaning(const Field& field) { return field.role == Role::reward || field.role == Role::end; }

// Throws SchemaError if the name is too long or too deep.
void check_name(std::string_view name);

}  // namespace replaydb
