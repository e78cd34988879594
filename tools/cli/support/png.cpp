#include "support/png.h"

#include <new>

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb/stb_image_write.h>

namespace replaydb::cli {

std::string encode_png(const Image& image) {
  std::string png;
  const auto append = [](void* target, void* bytes, int size) {
    static_cast<std::string*>(target)->append(static_cast<const char*>(bytes), size);
  };
  const auto width = static_cast<int>(image.width);
  const auto height = static_cast<int>(image.height);
  if (stbi_write_png_to_func(append, &png, width, height, 3, image.rgb.data(), 3 * width) == 0) {
    throw std::bad_alloc();
  }
  return png;
}

}  // namespace replaydb::cli
