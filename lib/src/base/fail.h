#pragma once

// Header-only, so that a wheel needs no library for it.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "replaydb/error.h"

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

// Nothing if `read` meets damage.
auto unless_damaged(auto&& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const CorruptError&) {
    return {};
  }
}

// Users' text in a message: quoted, shortened, and with control characters escaped.
std::string quote(std::string_view text);

}  // namespace replaydb
