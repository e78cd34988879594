#pragma once

#include <replaydb/field.h>

#include <filesystem>
#include <string>

namespace replaydb::cli {

// Writes a .npy file whose first axis grows. NumPy refuses the file until finish() has written the header.
// It holds no descriptor between writes, since a store may have more fields than a process may open files.
class NpyWriter {
 public:
  NpyWriter(std::filesystem::path path, DType dtype, Shape row_shape, size_t buffer_bytes);

  void append(const std::byte* rows, int64_t count);
  void finish();

 private:
  void write(std::string_view bytes);

  std::filesystem::path path_;
  DType dtype_;
  Shape shape_;
  size_t row_bytes_;
  size_t buffer_bytes_;
  std::string buffer_;
  uint64_t file_bytes_;
};

}  // namespace replaydb::cli
