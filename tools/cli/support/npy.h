#pragma once

#include <replaydb/field.h>

#include <filesystem>
#include <string>

namespace replaydb::cli {

// Writes a .npy file whose first axis grows. NumPy refuses the file until finish() has written the header.
// It holds no descriptor between writes, since a store may have more fields than a process may open files.
class NpyWriter {
 public:
  // The one axis of a text's row is its width, in characters of four bytes.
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

// Writes texts as NumPy's str of one width. That is known only at the end, so they wait in `spool` until
// then.
class TextNpyWriter {
 public:
  TextNpyWriter(std::filesystem::path path, std::filesystem::path spool, size_t buffer_bytes);

  void append(std::string_view text);
  void finish();

 private:
  std::filesystem::path path_;
  std::filesystem::path spool_path_;
  size_t buffer_bytes_;
  NpyWriter spool_;  // for each text, the count of its characters and those
  uint64_t count_ = 0;
  size_t width_ = 1;
};

}  // namespace replaydb::cli
