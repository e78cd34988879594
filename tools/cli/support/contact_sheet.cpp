#include "support/contact_sheet.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

#include "support/episode_list.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

constexpr double kSheetPixels = 1.5e6;
constexpr int64_t kSheetWidth = 1100;
constexpr int64_t kGap = 4;
constexpr int64_t kLabelHeight = 16;
constexpr uint8_t kBackground = 32;

// Where the newest frame lies in a step's values.
struct FrameLayout {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 1;
  bool channels_last = false;
  int64_t start = 0;

  [[nodiscard]] size_t index(int64_t y, int64_t x, int64_t channel) const {
    const int64_t pixel = y * width + x;
    return start + (channels_last ? pixel * channels + channel : channel * height * width + pixel);
  }
};

std::optional<FrameLayout> frame_layout(const FieldInfo& field) {
  Shape shape = field.sampled_shape;
  if (shape.size() < 2 || *std::ranges::min_element(shape) < 1) return {};
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  const int64_t first = shape.end()[-3];
  const int64_t middle = shape.end()[-2];
  const int64_t last = shape.end()[-1];
  FrameLayout layout{middle, last, first, false};
  if (last <= first) layout = {first, middle, last, true};
  // A square grid may have more channels than columns.
  if (first == middle) layout = {first, middle, last, true};
  if (std::min(layout.height, layout.width) < 4) return {};
  int64_t stacked = 1;
  for (size_t axis = 0; axis + 3 < shape.size(); ++axis) stacked *= shape[axis];
  layout.start = (stacked - 1) * first * middle * last;
  return layout;
}

// Maps values to colours. One palette serves a whole contact sheet, so that frames can be compared.
struct Palette {
  std::array<int64_t, 3> channels{};
  double black = 0;
  double white = 255;

  [[nodiscard]] uint8_t level(double value) const {
    const double share = (value - black) / (white - black);
    return share > 0 ? static_cast<uint8_t>(std::lround(255 * std::min(share, 1.0))) : 0;
  }
};

struct ValueRange {
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();
  std::vector<double> examples;  // up to 32 by 32 of each frame

  void include(const Array& values, const FrameLayout& layout, int64_t channel) {
    for (int64_t y = 0; y < layout.height; ++y) {
      for (int64_t x = 0; x < layout.width; ++x) {
        const double value = values.number(layout.index(y, x, channel));
        if (!std::isfinite(value)) continue;
        least = std::min(least, value);
        most = std::max(most, value);
        if (y % (layout.height / 32 + 1) == 0 && x % (layout.width / 32 + 1) == 0) examples.push_back(value);
      }
    }
  }

  // The 2nd and the 98th percentile of a depth picture, without its far plane and its holes.
  [[nodiscard]] std::pair<double, double> of_scene() const {
    std::vector<double> scene = examples;
    std::erase_if(scene, [&](double value) { return value == most || value == 0; });
    if (scene.empty()) return {};
    std::ranges::sort(scene);
    return {scene[scene.size() / 50], scene[scene.size() - 1 - scene.size() / 50]};
  }
};

Array read_frame(const Store& store, const FieldInfo& field, int64_t id) {
  check_interrupt();
  return store.get(std::span(&id, 1), std::vector{field.field.name})[field.field.name];
}

Palette choose_palette(const Store& store, const FieldInfo& field, const FrameLayout& layout,
                       const std::vector<int64_t>& ids) {
  const int64_t last = layout.channels - 1;
  Palette palette{{last, last, last}};
  if (layout.channels % 3 == 0) palette.channels = {last - 2, last - 1, last};
  ValueRange range;
  for (const int64_t id : ids) {
    const Array values = read_frame(store, field, id);
    for (int64_t channel = palette.channels[0]; channel <= last; ++channel)
      range.include(values, layout, channel);
  }
  // Four channels are a stack of grey frames, unless the last is an opaque alpha.
  const bool opaque = range.least == range.most && (range.most == 255 || range.most == 1);
  if (layout.channels == 4 && opaque) palette.channels = {0, 1, 2};

  const bool bytes = *field.field.dtype == DType::uint8;
  const bool are_shares = range.least >= 0 && range.most <= 1;
  const bool is_depth = !bytes && palette.channels[0] == palette.channels[2] &&
                        (!are_shares || field.field.name.find("depth") != std::string::npos);
  if (const auto [near, far] = is_depth ? range.of_scene() : std::pair(0.0, 0.0); near < far) {
    palette.black = near;
    palette.white = far;
  } else if (are_shares) {
    palette.white = 1;
  } else if (range.least < range.most && (!bytes || range.most < 16)) {  // such as cell types
    palette.black = std::min(range.least, 0.0);
    palette.white = range.most;
  }
  return palette;
}

struct Tile {
  int64_t left = 0;
  int64_t top = 0;
  int64_t width = 0;
  int64_t height = 0;
};

// Small frames grow by a whole factor, and large ones shrink until all fit the sheet.
Tile tile_size(const FrameLayout& layout, size_t frames) {
  const auto width = static_cast<double>(layout.width);
  const auto height = static_cast<double>(layout.height);
  const double side = std::max(width, height);
  const double wanted = side > 320 ? 320 / side : std::max(1.0, std::floor(128 / side));
  const double scale =
      std::min(wanted, std::sqrt(kSheetPixels / (static_cast<double>(frames) * width * height)));
  return {.width = std::max<int64_t>(1, std::llround(width * scale)),
          .height = std::max<int64_t>(1, std::llround(height * scale))};
}

// Each pixel is the mean of the values that it covers.
void draw_frame(Image& image, const Tile& tile, const Array& values, const FrameLayout& layout,
                const Palette& palette) {
  for (int64_t row = 0; row < tile.height; ++row) {
    const int64_t top = row * layout.height / tile.height;
    const int64_t bottom = std::max(top + 1, (row + 1) * layout.height / tile.height);
    uint8_t* out = &image.rgb[3 * ((tile.top + row) * image.width + tile.left)];
    for (int64_t column = 0; column < tile.width; ++column) {
      const int64_t left = column * layout.width / tile.width;
      const int64_t right = std::max(left + 1, (column + 1) * layout.width / tile.width);
      for (const int64_t channel : palette.channels) {
        double sum = 0;
        for (int64_t y = top; y < bottom; ++y) {
          for (int64_t x = left; x < right; ++x) sum += values.number(layout.index(y, x, channel));
        }
        *out++ = palette.level(sum / static_cast<double>((bottom - top) * (right - left)));
      }
    }
  }
}

void draw_label(Image& image, const Tile& tile, uint64_t number) {
  // Digits of 3 by 5 dots, an octal place a row, drawn at twice the size.
  constexpr std::array<unsigned, 10> kDigits{075557, 026227, 071747, 071717, 055711,
                                             074717, 074757, 071111, 075757, 075717};
  const std::string digits = std::to_string(number);
  if (std::ssize(digits) * 8 > tile.width) return;
  int64_t left = tile.left;
  for (const char digit : digits) {
    for (int64_t y = 0; y < 10; ++y) {
      for (int64_t x = 0; x < 6; ++x) {
        if ((kDigits[digit - '0'] >> (14 - 3 * (y / 2) - x / 2) & 1) == 0) continue;
        std::fill_n(&image.rgb[3 * ((tile.top + tile.height + 3 + y) * image.width + left + x)], 3, 220);
      }
    }
    left += 8;
  }
}

}  // namespace

std::optional<FieldInfo> find_picture_field(const std::vector<FieldInfo>& fields) {
  std::optional<FieldInfo> best;
  std::tuple<bool, bool, int64_t> best_rank{};
  for (const FieldInfo& field : fields) {
    const std::optional<FrameLayout> layout = frame_layout(field);
    if (!layout) continue;
    const std::tuple rank{*field.field.dtype == DType::uint8, !field.field.name.starts_with("next_"),
                          layout->height * layout->width};
    if (best && rank <= best_rank) continue;
    best = field;
    best_rank = rank;
  }
  return best;
}

ContactSheet draw_contact_sheet(const Store& store, const Episode& episode, const FieldInfo& field,
                                uint64_t frames) {
  ContactSheet sheet;
  frames = std::min(frames, episode.length);
  for (uint64_t i = 0; i < frames; ++i) {
    sheet.offsets.push_back(i * (episode.length - 1) / std::max<uint64_t>(frames - 1, 1));
  }
  const std::vector<int64_t> ids = ids_at(store, episode, sheet.offsets);
  const FrameLayout layout = frame_layout(field).value();
  const Palette palette = choose_palette(store, field, layout, ids);

  Tile tile = tile_size(layout, ids.size());
  const int64_t count = std::ssize(ids);
  const int64_t most_columns = kSheetWidth / (tile.width + kGap);
  const int64_t rows = (count + most_columns - 1) / most_columns;
  const int64_t columns = (count + rows - 1) / rows;
  Image& image = sheet.image;
  image.width = kGap + columns * (tile.width + kGap);
  image.height = kGap + rows * (tile.height + kLabelHeight + kGap);
  image.rgb.assign(3 * image.width * image.height, kBackground);
  for (int64_t i = 0; i < count; ++i) {
    tile.left = kGap + i % columns * (tile.width + kGap);
    tile.top = kGap + i / columns * (tile.height + kLabelHeight + kGap);
    draw_frame(image, tile, read_frame(store, field, ids[i]), layout, palette);
    draw_label(image, tile, sheet.offsets[i]);
  }
  return sheet;
}

}  // namespace replaydb::cli
