#include <algorithm>
#include <cmath>
#include <ctime>

#include "commands.h"
#include "support/charts.h"
#include "support/contact_sheet.h"
#include "support/episode_list.h"
#include "support/report_page.h"
#include "support/stores.h"

namespace replaydb::cli {
namespace {

constexpr int64_t kPrioritiesRead = 50'000;
constexpr uint64_t kReportFrames = 24;

struct ReportArguments : Arguments {
  std::string output = "report.html";
  std::vector<std::string> fields;
};

std::string headline_figures(const Info& store) {
  const Stats& stats = store.stats;
  std::string html = html_figure("steps", format_count(stats.steps));
  if (store.capacity) html += html_figure("capacity", format_count(*store.capacity));
  return html + html_figure("episodes", format_count(stats.episodes)) +
         html_figure("raw", format_size(stats.raw_bytes)) +
         html_figure("stored", format_size(stats.live_bytes)) +
         html_figure("on disk", format_size(stats.disk_bytes));
}

std::string episode_sections(const Store& store, const EpisodeSummary& summary, bool rewarded) {
  if (summary.count == 0) return html_section("Episodes", "The store has none.", "");
  Trend returns(store.stats().episodes);
  Histogram lengths(static_cast<double>(summary.shortest), static_cast<double>(summary.longest),
                    Histogram::Scale::whole_numbers);
  double earliest = std::numeric_limits<double>::max();
  double latest = 0;
  for_each_episode(store, "Drawing", [&](const Episode& episode) {
    if (summary.complete_only && !episode.complete) return true;
    returns.add(episode.number, episode.total_reward);
    lengths.add(static_cast<double>(episode.length));
    earliest = std::min(earliest, episode.time);
    latest = std::max(latest, episode.time);
    return true;
  });

  std::string note = rewarded ? "No return is a finite number." : "The store has no reward field.";
  std::string chart;
  if (rewarded && summary.best) {
    note = fmt::format(
        "{}, from {} to {}. Mean {}, worst {}, best {}.",
        counted(summary.count, summary.complete_only ? "complete episode" : "incomplete episode"),
        format_time(std::min(earliest, latest)), format_time(latest), format_real(summary.mean_return),
        format_real(summary.worst->total_reward), format_real(summary.best->total_reward));
    if (summary.finite_returns < summary.count) {
      note += fmt::format(" NaN or infinite, and left out: {}.",
                          format_count(summary.count - summary.finite_returns));
    }
    note += " Where episodes share a point, the line is their mean and the band their range.";
    chart = returns.svg("episode, oldest first", "return");
  }
  const double mean_length = static_cast<double>(summary.steps) / static_cast<double>(summary.count);
  return html_section("Returns over time", note, chart) +
         html_section("Episode lengths",
                      fmt::format("Mean {:.1f} steps, shortest {}, longest {}.", mean_length,
                                  format_count(summary.shortest), format_count(summary.longest)),
                      lengths.svg("steps", "episodes"));
}

std::string priority_section(const Store& store, const Info& described) {
  if (!described.priority_alpha)
    return html_section("Priorities", "The store has none: it is sampled uniformly.", "");
  const auto steps = static_cast<int64_t>(store.size());
  if (steps == 0) return {};
  const int64_t stride = (steps + kPrioritiesRead - 1) / kPrioritiesRead;
  std::vector<double> values = store.priorities(store.slice(0, steps, stride, kIdsOnly).ids.as<int64_t>());
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return {};
  std::ranges::sort(values);
  std::string note = fmt::format("Of {}{}: least {}, median {}, most {}. Alpha is {}.",
                                 counted(values.size(), "step"), stride > 1 ? ", evenly spaced" : "",
                                 format_real(values.front()), format_real(values[values.size() / 2]),
                                 format_real(values.back()), *described.priority_alpha);
  const size_t zeros = std::erase(values, 0.0);
  if (zeros > 0) note += fmt::format(" At zero, and not drawn: {}.", format_count(zeros));
  if (values.empty()) return html_section("Priorities", note, "");
  Histogram histogram(values.front(), values.back(), Histogram::Scale::logarithmic);
  for (const double value : values) histogram.add(value);
  return html_section("Priorities", note, histogram.svg("priority", "steps"));
}

std::string space_section(const Info& store) {
  if (store.fields.empty()) return {};
  uint64_t total = 1;
  for (const FieldInfo& field : store.fields) total += field.stored_bytes;
  std::string rows;
  for (const FieldInfo& field : store.fields) {
    rows += html_row({field.field.name, std::string(dtype_name(*field.field.dtype)),
                      format_shape(field.sampled_shape), format_size(field.raw_bytes),
                      format_size(field.stored_bytes), format_ratio(field.raw_bytes, field.stored_bytes)},
                     static_cast<double>(field.stored_bytes) / static_cast<double>(total));
  }
  return html_section(
      "Space per field", "What a field shares with its next_ twin counts for the field.",
      html_table({"field", "dtype", "shape", "raw", "stored", "ratio", "share of stored"}, rows));
}

std::string checkpoint_section(const Info& store) {
  if (store.checkpoints.empty()) return {};
  std::string rows;
  for (const auto& [saved, stored_bytes, extra_bytes] : store.checkpoints) {
    rows += html_row({saved.name, format_time(saved.time), format_count(saved.steps),
                      format_size(stored_bytes), format_size(extra_bytes)});
  }
  return html_section("Checkpoints",
                      "A checkpoint shares its steps with the live store, and takes space only beyond that.",
                      html_table({"name", "made", "steps", "stored", "beyond live"}, rows));
}

std::string frames_section(const Store& store, const char* heading, const Episode& episode,
                           const std::optional<FieldInfo>& picture) {
  const std::string note =
      fmt::format("Episode {}: return {}, {}, {}.", episode.number, format_real(episode.total_reward),
                  counted(episode.length, "step"), ending_name(episode));
  if (!picture) return html_section(heading, note, "");
  try {
    const ContactSheet sheet = draw_contact_sheet(store, episode, *picture, kReportFrames);
    return html_section(heading, fmt::format("{} Frames of {}.", note, picture->field.name),
                        html_png(encode_png(sheet.image), heading));
  } catch (const NotFoundError&) {
    return html_section(heading, note + " A writer evicted it before it could be drawn.", "");
  }
}

void run_report(const ReportArguments& args) {
  const Info described = info(args.store);
  refuse_output_in_store(args.output, args.store);
  const std::optional<FieldInfo> picture = find_picture_field(select_fields(described, args.fields));
  if (!picture && !args.fields.empty())
    throw std::invalid_argument("--field names no field shaped like a picture");
  const bool rewarded = std::ranges::any_of(
      described.fields, [](const FieldInfo& field) { return field.field.role == Role::reward; });
  Options options = small_handle(described, Mode::read);
  options.priority_alpha = described.priority_alpha;
  const Store store = Store::open(args.store, options);
  const EpisodeSummary summary =
      summarize_episodes(walk_episodes(store, "Reading episodes", store.episodes()));

  // Frames are read first, since a running trainer evicts them.
  std::string frames;
  if (summary.best) {
    frames = frames_section(store, rewarded ? "Best episode" : "Newest episode", *summary.best, picture);
    if (summary.worst->number != summary.best->number) {
      frames += frames_section(store, "Worst episode", *summary.worst, picture);
    }
  }
  const std::filesystem::path path = std::filesystem::canonical(args.store);
  write_file(args.output, html_page(path.filename().string(),
                                    fmt::format("{}, at {}", path.string(),
                                                format_time(static_cast<double>(std::time(nullptr)))),
                                    headline_figures(described) + episode_sections(store, summary, rewarded) +
                                        priority_section(store, described) + space_section(described) +
                                        checkpoint_section(described) + frames));

  if (!args.json) return print_line(fmt::format("Wrote {}.", args.output));
  const auto extreme = [](const std::optional<Episode>& episode) {
    return episode ? episode_json(*episode, episode->number) : Json();
  };
  print_json({{"output", args.output},
              {"episodes_charted", summary.count},
              {"mean_return", summary.best ? json_real(summary.mean_return) : Json()},
              {"best", extreme(summary.best)},
              {"worst", extreme(summary.worst)}});
}

}  // namespace

void add_report(CLI::App& app) {
  auto [command, args] =
      add_command(app,
                  {"report", "Write an HTML page of returns, lengths, priorities, space and frames",
                   "replaydb report runs/pong -o pong.html"},
                  run_report);
  add_value(command, "-o,--output", "FILE", args.output, parse_text, "Where to write it (report.html)");
  add_names(command, "--field", args.fields, "The field to take frames from");
}

}  // namespace replaydb::cli
