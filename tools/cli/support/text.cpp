#include "support/text.h"

#include <array>
#include <bit>
#include <cmath>
#include <ctime>

namespace replaydb::cli {
namespace {

struct Character {
  std::string_view bytes;  // a single byte, if the text is not valid UTF-8 here
  char32_t code = 0;
  bool valid = false;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto size = static_cast<size_t>(std::countl_one(lead));
  const Character single{text.substr(0, 1), lead, size == 0};
  if (size < 2 || size > 4 || size > text.size()) return single;
  char32_t code = lead & (0x7fU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return single;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 5> kMin{0, 0, 0x80, 0x800, 0x10000};
  if (code < kMin[size] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return single;
  return {text.substr(0, size), code, true};
}

bool is_visible(const Character& character) {
  const char32_t code = character.code;
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool layout = code == 0x61c || code == 0x200e || code == 0x200f ||
                      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return character.valid && !control && !layout;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    const auto code = static_cast<uint32_t>(character.code);
    if (is_visible(character)) {
      result += character.bytes;
    } else if (character.bytes.size() == 1) {
      result += fmt::format("\\x{:02x}", code);
    } else {
      result += fmt::format("\\u{:04x}", code);
    }
    text.remove_prefix(character.bytes.size());
  }
  return result;
}

std::string html_text(std::string_view text) {
  std::string result;
  for (const char byte : printable(text)) {
    const bool markup = std::string_view("<>&\"'").find(byte) != std::string_view::npos;
    result += markup ? fmt::format("&#{};", static_cast<int>(byte)) : std::string(1, byte);
  }
  return result;
}

std::u32string code_points(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const Character character = first_character(text);
    codes += character.valid ? character.code : 0xdc00 + character.code;
    text.remove_prefix(character.bytes.size());
  }
  return codes;
}

std::string ascii_json(std::string_view compact_json) {
  std::string out;
  for (const uint32_t point : code_points(compact_json)) {
    if (point < 0x7F) {
      out += static_cast<char>(point);
    } else if (point < 0x10000) {
      out += fmt::format("\\u{:04x}", point);
    } else {
      out += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((point - 0x10000) >> 10), 0xDC00 + (point & 0x3FF));
    }
  }
  return out;
}

std::string shortened(std::string_view text) {
  size_t end = 300;
  if (text.size() <= end) return std::string(text);
  // The cut must not fall within a character.
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return fmt::format("{}... (whole with --json)", text.substr(0, end));
}

std::string shell_word(std::string_view text) {
  if (text.find_first_of(" \t\n!\"#$&'()*;<>?[\\]`{|}~") == std::string_view::npos) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

std::string file_name_text(std::string_view text, size_t max_bytes) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    const char32_t code = character.code;
    const bool plain = code >= 0x80 ? is_visible(character)
                                    : std::isalnum(static_cast<int>(code)) != 0 || code == '_' ||
                                          (!result.empty() && (code == '.' || code == '-'));
    std::string piece;
    for (const char byte : character.bytes) {
      piece += plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
    }
    if (result.size() + piece.size() > max_bytes) break;
    result += piece;
    text.remove_prefix(character.bytes.size());
  }
  return result;
}

std::string format_count(uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string counted(uint64_t count, std::string_view singular) {
  return fmt::format("{} {}{}", format_count(count), singular, count == 1 ? "" : "s");
}

std::string format_real(double value) { return std::isnan(value) ? "nan" : fmt::format("{:.6g}", value); }

std::string format_ratio(uint64_t raw, uint64_t stored) {
  if (stored == 0) return "-";
  return fmt::format("{:.1f}x", static_cast<double>(raw) / static_cast<double>(stored));
}

std::string format_time(double unix_seconds) {
  const auto seconds = static_cast<std::time_t>(unix_seconds);
  std::tm local{};
  if (localtime_r(&seconds, &local) == nullptr) return "-";
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &local)};
}

std::string format_shape(const Shape& shape) {
  std::string axes;
  for (const int64_t axis : shape) {
    axes += axes.empty() ? "" : ", ";
    axes += axis == kVariable ? "None" : std::to_string(axis);
  }
  return fmt::format("({}{})", axes, shape.size() == 1 ? "," : "");
}

}  // namespace replaydb::cli
