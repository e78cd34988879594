#pragma once

#include <fmt/format.h>
#include <replaydb/field.h>

#include <cstdint>
#include <string>
#include <string_view>

// Stateless functions that escape and format text for terminals, HTML, JSON, shells and file names.
namespace replaydb::cli {

// Spells out what a terminal would obey or hide: controls, direction marks and bytes that are not UTF-8.
std::string printable(std::string_view text);
// Returns the text printable, and inert in HTML text and attributes.
std::string html_text(std::string_view text);
// A byte that is not UTF-8 becomes the surrogate that Python escapes it with.
std::u32string code_points(std::string_view text);
// Returns the same JSON, with escapes for all that is not printable ASCII.
std::string ascii_json(std::string_view compact_json);
// Cuts a long text to a few lines' length, and says that --json has the rest.
std::string shortened(std::string_view text);
// Quotes the text if a shell would otherwise read it as more than one plain word.
std::string shell_word(std::string_view text);
// Percent-encodes all that a file system or a shell could read as more than a name.
std::string file_name_text(std::string_view text, size_t max_bytes);

std::string format_count(uint64_t count);                        // "1,000,000"
std::string counted(uint64_t count, std::string_view singular);  // "1 step", "2 steps"
std::string format_real(double value);
std::string format_ratio(uint64_t raw, uint64_t stored);  // "12.5x"
std::string format_time(double unix_seconds);             // local
std::string format_shape(const Shape& shape);             // "(4, 84, 84)"

}  // namespace replaydb::cli
