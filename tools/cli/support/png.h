#pragma once

#include <cstdint>
#include <string>
#include <vector>

// A minimal PNG encoder for RGB images.
namespace replaydb::cli {

struct Image {
  int64_t width = 0;
  int64_t height = 0;
  std::vector<uint8_t> rgb;  // row by row
};

std::string encode_png(const Image& image);

}  // namespace replaydb::cli
