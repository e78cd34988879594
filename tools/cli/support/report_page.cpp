#include "support/report_page.h"

#include "support/text.h"

namespace replaydb::cli {
namespace {

constexpr std::string_view kPageStyle = R"(
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5d6778; --line: #dfe3ea; --mark: #2563c9; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --soft: #9aa4b5; --line: #323947; --mark: #6ea3f7; --paper: #14171d }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 960px;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin: 0 }
h2 { margin: 2.2rem 0 0; font-size: 1.15rem }
p { margin: .1rem 0 .8rem; color: var(--soft) }
dl { display: inline-block; margin: .8rem 2.4rem 0 0 }
dt { color: var(--soft) }
dd { margin: 0; font-size: 1.35rem; font-weight: 600 }
section { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap }
th { color: var(--soft); font-weight: 500 }
tr > :first-child { padding-left: 0; min-width: 7rem; text-align: left; white-space: normal }
.share { width: 22% }
.share div { height: .7rem; background: var(--mark) }
img { max-width: 100% }
svg { min-width: 600px }
text { font-size: 12px; fill: var(--soft) }
.grid { stroke: var(--line) }
.axis { stroke: var(--soft) }
rect, circle, polygon { fill: var(--mark) }
polygon { opacity: .2 }
polyline { fill: none; stroke: var(--mark); stroke-width: 2; stroke-linejoin: round }
)";

std::string base64(std::string_view bytes) {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const std::string_view group = bytes.substr(start, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < group.size(); ++i) bits |= static_cast<uint8_t>(group[i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= group.size() ? kAlphabet[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

}  // namespace

std::string html_page(std::string_view title, std::string_view subtitle, std::string_view html) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{0} - replaydb</title>
<style>{1}</style>
</head>
<body>
<h1>{0}</h1>
<p>{2}</p>
{3}</body>
</html>
)",
                     html_text(title), kPageStyle, html_text(subtitle), html);
}

std::string html_section(std::string_view heading, std::string_view note, std::string_view html) {
  return fmt::format("<h2>{}</h2>\n<p>{}</p>\n<section>{}</section>\n", html_text(heading), html_text(note),
                     html);
}

std::string html_figure(std::string_view label, std::string_view value) {
  return fmt::format("<dl><dt>{}</dt><dd>{}</dd></dl>\n", html_text(label), html_text(value));
}

std::string html_png(std::string_view png, std::string_view description) {
  return fmt::format(R"(<img alt="{}" src="data:image/png;base64,{}">)", html_text(description), base64(png));
}

std::string html_row(const std::vector<std::string>& cells, double share) {
  std::string row;
  for (const std::string& cell : cells) row += "<td>" + html_text(cell) + "</td>";
  if (share >= 0)
    row += fmt::format(R"(<td class="share"><div style="width:{:.1f}%"></div></td>)", 100 * share);
  return "<tr>" + row + "</tr>\n";
}

std::string html_table(const std::vector<std::string>& headings, std::string_view html) {
  std::string row;
  for (const std::string& heading : headings) row += "<th>" + html_text(heading) + "</th>";
  return fmt::format("<table>\n<tr>{}</tr>\n{}</table>", row, html);
}

}  // namespace replaydb::cli
