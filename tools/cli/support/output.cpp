#include "support/output.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <system_error>

namespace replaydb::cli {
namespace {

[[noreturn]] void throw_write_error(const std::string& target) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + target);
}

// fmt knows which characters are wide, and shows it by how much it pads.
size_t display_width(const std::string& text) {
  return 2 * text.size() - fmt::formatted_size("{:<{}}", text, text.size());
}

}  // namespace

void print_raw(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) throw_write_error("the output");
}

void print_line(std::string_view text) { print_raw(printable(text) + "\n"); }

void print_notice(std::string_view text) noexcept {
  std::fflush(stdout);
  try {
    std::fprintf(stderr, "replaydb: %s\n", printable(text).c_str());
  } catch (const std::exception&) {
    std::fputs("replaydb: out of memory\n", stderr);
  }
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw_write_error("the output");
}

std::string json_text(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

void print_json(const Json& value) { print_raw(json_text(value) + "\n"); }

void print_json_start(const Json& object) {
  std::string text = json_text(object);
  text.pop_back();
  print_raw(text);
}

Json json_real(double value) { return std::isfinite(value) ? Json(value) : Json(format_real(value)); }

void Table::add(std::vector<std::string> row) {
  for (std::string& cell : row) cell = printable(cell);
  rows_.push_back(std::move(row));
}

std::string Table::text() const {
  std::vector<size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), display_width(row[i]));
  }
  std::string result;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += (alignment_[i] == 'r' ? padding + row[i] : row[i] + padding) + "  ";
    }
    result += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return result;
}

void write_file(const std::filesystem::path& path, std::string_view bytes, std::optional<uint64_t> offset) {
  std::FILE* file = std::fopen(path.c_str(), offset ? "r+b" : "wb");
  if (file == nullptr) throw_write_error(path);
  const bool written = (!offset || fseeko(file, static_cast<off_t>(*offset), SEEK_SET) == 0) &&
                       std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (std::fclose(file) != 0 || !written) throw_write_error(path);
}

}  // namespace replaydb::cli
