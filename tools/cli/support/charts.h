#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Charts as inline SVG, styled by the page. Their size is bounded whatever the number of values.
namespace replaydb::cli {

// Plots the mean and the range of values that lie at whole positions from 0 to `extent`.
class Trend {
 public:
  explicit Trend(uint64_t extent);
  void add(uint64_t position, double value);
  [[nodiscard]] std::string svg(std::string_view x_label, std::string_view y_label) const;

 private:
  struct Bin {
    uint64_t count = 0;
    double position = 0;
    double mean = 0;
    double least = 0;
    double most = 0;
  };

  uint64_t extent_;
  std::vector<Bin> bins_;
};

class Histogram {
 public:
  enum class Scale { whole_numbers, logarithmic };

  // Values outside the range count in the first or last bar. A logarithmic range is positive.
  Histogram(double least, double most, Scale scale);
  void add(double value);
  [[nodiscard]] std::string svg(std::string_view x_label, std::string_view y_label) const;

 private:
  Scale scale_;
  double start_;
  double bar_width_;
  std::vector<uint64_t> counts_;
};

}  // namespace replaydb::cli
