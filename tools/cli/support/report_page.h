#pragma once

#include <string>
#include <string_view>
#include <vector>

// The pieces of a page that needs no other file and runs no script. Arguments named `html` must be markup
// already; all others are text, and are escaped here.
namespace replaydb::cli {

std::string html_page(std::string_view title, std::string_view subtitle, std::string_view html);
std::string html_section(std::string_view heading, std::string_view note, std::string_view html);
std::string html_figure(std::string_view label, std::string_view value);
std::string html_png(std::string_view png, std::string_view description);
// With `share`, the row ends in a bar of that length.
std::string html_row(const std::vector<std::string>& cells, double share = -1);
std::string html_table(const std::vector<std::string>& headings, std::string_view html);

}  // namespace replaydb::cli
