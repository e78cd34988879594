#pragma once

// fmt is used header-only, so that a wheel needs no library for it.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "replaydb/error.h"

// Stateless helpers that format, throw and catch errors. Any thread may call them.
namespace replaydb {

template <class E, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw E(fmt::format<const Args&...>(format, args...));
}

template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]]
    fail<std::invalid_argument, Args...>(format, args...);
}

// Returns the result of `read`, or nothing if `read` throws CorruptError.
auto unless_damaged(auto&& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const CorruptError&) {
    return {};
  }
}

// Prepares a user's text for a message: quotes it, shortens it and escapes its control characters.
std::string quote(std::string_view text);

}  // namespace replaydb
