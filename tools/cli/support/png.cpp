#include "support/png.h"

#include <png.h>

#include <stdexcept>

namespace replaydb::cli {

std::string encode_png(const Image& image) {
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(image.width),
                   .height = static_cast<png_uint_32>(image.height),
                   .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&header, file.data(), &size, 0, image.rgb.data(), 0, nullptr) == 0)
    throw std::runtime_error(std::string("cannot write a PNG: ") + header.message);
  file.resize(size);
  return file;
}

}  // namespace replaydb::cli
