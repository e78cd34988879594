#include "support/npy.h"

#include <bit>

#include "support/output.h"

namespace replaydb::cli {
namespace {

constexpr size_t kNpyHeaderBytes = 512;  // room for kMaxAxes axes of any length

std::string npy_header(DType dtype, const Shape& shape) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kTextBytes = kNpyHeaderBytes - kMagic.size() - 2;
  // NumPy's code for a kind is the first letter of its name.
  const std::string text = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': {}}}",
                                       dtype_name(dtype).front(), dtype_size(dtype), format_shape(shape));
  return std::string(kMagic) + static_cast<char>(kTextBytes % 256) + static_cast<char>(kTextBytes / 256) +
         fmt::format("{:<{}}\n", text, kTextBytes - 1);
}

}  // namespace

NpyWriter::NpyWriter(std::filesystem::path path, DType dtype, Shape row_shape, size_t buffer_bytes)
    : path_(std::move(path)),
      dtype_(dtype),
      shape_(std::move(row_shape)),
      row_bytes_(dtype_size(dtype)),
      buffer_bytes_(buffer_bytes),
      file_bytes_(kNpyHeaderBytes) {
  for (const int64_t axis : shape_) row_bytes_ *= axis;
  shape_.insert(shape_.begin(), 0);
  std::filesystem::create_directories(path_.parent_path());
  write_file(path_, std::string(kNpyHeaderBytes, '\0'));
}

void NpyWriter::append(const std::byte* rows, int64_t count) {
  const std::string_view bytes(reinterpret_cast<const char*>(rows), count * row_bytes_);
  shape_.front() += count;
  if (buffer_.size() + bytes.size() > buffer_bytes_) {
    write(buffer_);
    buffer_.clear();
  }
  if (bytes.size() > buffer_bytes_) return write(bytes);
  buffer_.reserve(buffer_bytes_);
  buffer_ += bytes;
}

void NpyWriter::finish() {
  write(buffer_);
  write_file(path_, npy_header(dtype_, shape_), 0);
}

void NpyWriter::write(std::string_view bytes) {
  if (bytes.empty()) return;
  write_file(path_, bytes, file_bytes_);
  file_bytes_ += bytes.size();
}

}  // namespace replaydb::cli
