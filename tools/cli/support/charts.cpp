#include "support/charts.h"

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace replaydb::cli {
namespace {

constexpr uint64_t kTrendBins = 240;
constexpr double kMaxBars = 48;
constexpr double kPlotLeft = 76;
constexpr double kPlotRight = 935;
constexpr double kPlotTop = 12;
constexpr double kPlotBottom = 212;

struct Axis {
  double least = 0;
  double most = 1;
  bool whole = false;   // ticks at whole numbers only
  bool powers = false;  // a tick at n reads 10^n

  [[nodiscard]] double share(double value) const { return (value - least) / (most - least); }

  // Ticks lie at round numbers.
  [[nodiscard]] std::vector<double> ticks() const {
    const double rough = (most - least) / 6;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    if (whole) step = std::max(step, 1.0);
    std::vector<double> values;
    for (int i = 0; i < 8; ++i) {
      const double value = (std::ceil(least / step) + i) * step;
      if (value <= most) values.push_back(value);
    }
    return values;
  }

  [[nodiscard]] std::string label(double tick) const {
    if (powers) return format_real(std::pow(10, tick));
    return whole && tick >= 0 ? format_count(static_cast<uint64_t>(tick)) : format_real(tick);
  }
};

struct Plot {
  Axis across;
  Axis up;

  [[nodiscard]] double x(double value) const { return std::lerp(kPlotLeft, kPlotRight, across.share(value)); }
  [[nodiscard]] double y(double value) const { return std::lerp(kPlotBottom, kPlotTop, up.share(value)); }
  [[nodiscard]] std::string point(double position, double value) const {
    return fmt::format("{:.1f},{:.1f} ", x(position), y(value));
  }

  [[nodiscard]] std::string svg(std::string_view x_label, std::string_view y_label,
                                const std::string& marks) const {
    std::string grid;
    for (const double tick : up.ticks()) {
      grid += fmt::format(R"(<path class="grid" d="M{0},{1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" )"
                          R"(text-anchor="end">{4}</text>)",
                          kPlotLeft, y(tick), kPlotRight, kPlotLeft - 8, up.label(tick));
    }
    for (const double tick : across.ticks()) {
      grid += fmt::format(R"(<path class="axis" d="M{0:.1f},{1}v5"/><text x="{0:.1f}" y="{2}">{3}</text>)",
                          x(tick), kPlotBottom, kPlotBottom + 20, across.label(tick));
    }
    return fmt::format(
        R"(<svg viewBox="0 0 960 256" role="img" aria-label="{1} by {0}" text-anchor="middle">)"
        R"({2}{3}<path class="axis" d="M{4},{5}H{6}"/><text x="505" y="252">{0}</text>)"
        R"svg(<text transform="translate(12,112) rotate(-90)">{1}</text></svg>)svg",
        html_text(x_label), html_text(y_label), grid, marks, kPlotLeft, kPlotBottom, kPlotRight);
  }
};

}  // namespace

Trend::Trend(uint64_t extent) : extent_(std::max<uint64_t>(extent, 1)), bins_(kTrendBins) {}

void Trend::add(uint64_t position, double value) {
  if (!std::isfinite(value) || position >= extent_) return;
  Bin& bin = bins_[position * kTrendBins / extent_];
  bin.least = bin.count == 0 ? value : std::min(bin.least, value);
  bin.most = bin.count == 0 ? value : std::max(bin.most, value);
  const auto count = static_cast<double>(++bin.count);
  bin.position += (static_cast<double>(position) - bin.position) / count;
  bin.mean += (value - bin.mean) / count;
}

std::string Trend::svg(std::string_view x_label, std::string_view y_label) const {
  std::vector<Bin> bins = bins_;
  std::erase_if(bins, [](const Bin& bin) { return bin.count == 0; });
  if (bins.empty()) return {};
  const double least = std::ranges::min(bins, {}, &Bin::least).least;
  const double most = std::ranges::max(bins, {}, &Bin::most).most;
  const double margin = most > least ? (most - least) / 20 : std::max(1.0, std::abs(most) / 20);
  const Plot plot{{-0.5, static_cast<double>(extent_) - 0.5, true}, {least - margin, most + margin}};

  std::string upper;
  std::string lower;
  std::string line;
  std::string dots;
  for (const Bin& bin : bins) {
    upper += plot.point(bin.position, bin.most);
    lower.insert(0, plot.point(bin.position, bin.least));
    line += plot.point(bin.position, bin.mean);
    if (bins.size() > 60) continue;
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}</title></circle>)",
                        plot.x(bin.position), plot.y(bin.mean), format_real(bin.mean));
  }
  return plot.svg(
      x_label, y_label,
      fmt::format(R"(<polygon points="{}{}"/><polyline points="{}"/>{})", upper, lower, line, dots));
}

Histogram::Histogram(double least, double most, Scale scale) : scale_(scale) {
  double span = 0;
  if (scale == Scale::logarithmic) {
    start_ = std::floor(std::log10(least));
    span = std::floor(std::log10(most)) + 1 - start_;
    bar_width_ = span / kMaxBars;
  } else {
    // A narrow range gets a margin, so that a single value shows as a bar and does not fill the chart.
    const double margin = most - least < 10 ? 4 : 0;
    start_ = std::max(least - margin, 0.0) - 0.5;
    span = most + margin + 0.5 - start_;
    bar_width_ = std::ceil(span / kMaxBars);
  }
  counts_.resize(static_cast<size_t>(std::ceil(span / bar_width_ - 1e-9)));
}

void Histogram::add(double value) {
  const double bar = ((scale_ == Scale::logarithmic ? std::log10(value) : value) - start_) / bar_width_;
  ++counts_[static_cast<size_t>(std::clamp(bar, 0.0, static_cast<double>(counts_.size() - 1)))];
}

std::string Histogram::svg(std::string_view x_label, std::string_view y_label) const {
  const auto tallest = static_cast<double>(std::max<uint64_t>(std::ranges::max(counts_), 1));
  const double end = start_ + bar_width_ * static_cast<double>(counts_.size());
  const Plot plot{{start_, end + 1e-9, true, scale_ == Scale::logarithmic}, {0, 1.05 * tallest, true}};
  std::string bars;
  for (size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] == 0) continue;
    const double left = start_ + bar_width_ * static_cast<double>(i);
    const double top = std::min(plot.y(static_cast<double>(counts_[i])), kPlotBottom - 1.5);
    bars +=
        fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"><title>{}</title></rect>)",
                    plot.x(left) + 1, top, plot.x(left + bar_width_) - plot.x(left) - 2, kPlotBottom - top,
                    format_count(counts_[i]));
  }
  return plot.svg(x_label, y_label, bars);
}

}  // namespace replaydb::cli
