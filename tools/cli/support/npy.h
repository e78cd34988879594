#pragma once

#include <replaydb/field.h>

#include <filesystem>
#include <string>

namespace replaydb::cli {

// Writes a .npy file whose first axis grows. NumPy refuses the file until finish() has written the header.
// It holds no descriptor between writes, since a store may have more fields than a process may open files.
class NpyWriter {
 public:
  // For a text, `row_shape` has one axis: the width, in characters of four bytes.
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

// Writes texts as a NumPy str array of fixed width. The width is known only at the end, so the texts wait in
// `spool` until finish().
class TextNpyWriter {
 public:
  TextNpyWriter(std::filesystem::path path, std::filesystem::path spool, size_t buffer_bytes);

  void append(std::string_view text);
  void finish();

 private:
  std::filesystem::path path_;
  std::filesystem::path spool_path_;
  size_t buffer_bytes_;
  NpyWriter spool_;  // for each text, its length and then its characters
  uint64_t count_ = 0;
  size_t width_ = 1;
};

}  // namespace replaydb::cli
