#include "schema/names.h"

#include "base/fail.h"

namespace replaydb {

std::string join_name(std::span<const std::string> parts) {
  std::string name;
  for (const std::string& part : parts) {
    if (&part != parts.data()) name += '.';
    for (const char c : part) {
      if (c == '.' || c == '\\') name += '\\';
      name += c;
    }
  }
  return name;
}

std::vector<std::string> split_name(std::string_view name) {
  std::vector<std::string> parts(1);
  for (size_t i = 0; i < name.size(); ++i) {
    if (name[i] == '.') {
      parts.emplace_back();
      continue;
    }
    if (name[i] == '\\' && i + 1 < name.size()) ++i;
    parts.back() += name[i];
  }
  return parts;
}

std::string_view root_of(std::string_view name) {
  size_t end = 0;
  while (end < name.size() && name[end] != '.') end += name[end] == '\\' ? 2 : 1;
  return name.substr(0, end);
}

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const std::string& part : split_name(name)) plain += part + '.';
  plain.pop_back();
  return plain;
}

bool covers(std::string_view pattern, std::string_view name) {
  if (name.starts_with(pattern) && (name.size() == pattern.size() || name[pattern.size()] == '.'))
    return true;
  if (name.find('\\') == std::string_view::npos) return false;
  std::string prefix;
  for (const std::string& part : split_name(name)) {
    prefix += part;
    if (prefix == pattern) return true;
    prefix += '.';
  }
  return false;
}

Role conventional_role(std::string_view component) {
  if (component == "reward" || component == "rewards") return Role::reward;
  const bool means_either = component == "done" || component == "dones" || component == "is_last";
  return means_either || means_truncation(component) || means_termination(component) ? Role::end : Role::none;
}

bool means_truncation(std::string_view component) {
  return component == "truncated" || component == "truncations" || component == "timeouts";
}

bool means_termination(std::string_view component) {
  return component == "terminated" || component == "terminations" || component == "terminal" ||
         component == "terminals" || component == "is_terminal";
}

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames = {"", "reward", "end", "data"};
  return kNames.at(static_cast<size_t>(role));
}

void check_name(std::string_view name) {
  if (name.size() > kMaxNameBytes) {
    fail<SchemaError>("field {}: a name may take {} bytes, got {}", quote(name), kMaxNameBytes, name.size());
  }
  if (split_name(name).size() > kMaxNesting) {
    fail<SchemaError>("field {}: nesting may be {} levels deep", quote(name), kMaxNesting);
  }
}

}  // namespace replaydb
