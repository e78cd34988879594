#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "support/text.h"

// Results go to stdout and everything else to stderr.
namespace replaydb::cli {

using Json = nlohmann::ordered_json;

void print_raw(std::string_view text);
void print_line(std::string_view text);  // passes the text through printable()
void print_notice(std::string_view text) noexcept;
void flush_output();

std::string json_text(const Json& value);  // one line of ASCII
void print_json(const Json& value);
// Prints all but the closing brace, so that members too large to hold can follow.
void print_json_start(const Json& object);
Json json_real(double value);  // JSON has no NaN or infinity, so these become strings

template <class T>
Json json_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// Aligned columns of printable text.
class Table {
 public:
  // One 'l' or 'r' per column.
  explicit Table(std::string_view alignment) : alignment_(alignment) {}
  void add(std::vector<std::string> row);
  [[nodiscard]] std::string text() const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

// Writes at an offset of a file that exists, or with no offset replaces the file's contents.
void write_file(const std::filesystem::path& path, std::string_view bytes,
                std::optional<uint64_t> offset = {});

}  // namespace replaydb::cli
