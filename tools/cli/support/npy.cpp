#include "support/npy.h"

#include <bit>
#include <fstream>

#include "support/output.h"

namespace replaydb::cli {
namespace {

constexpr size_t kNpyHeaderBytes = 512;  // room for kMaxAxes axes of any length

std::string npy_header(DType dtype, const Shape& shape) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kTextBytes = kNpyHeaderBytes - kMagic.size() - 2;
  // NumPy's code for a kind is the first letter of its name.
  const bool is_text = dtype == DType::text;
  const std::string kind = is_text ? fmt::format("U{}", shape[1])
                                   : fmt::format("{}{}", dtype_name(dtype).front(), dtype_size(dtype));
  const std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': {}}}", kind,
                                       format_shape(is_text ? Shape{shape[0]} : shape));
  return std::string(kMagic) + static_cast<char>(kTextBytes % 256) + static_cast<char>(kTextBytes / 256) +
         fmt::format("{:<{}}\n", text, kTextBytes - 1);
}

}  // namespace

NpyWriter::NpyWriter(std::filesystem::path path, DType dtype, Shape row_shape, size_t buffer_bytes)
    : path_(std::move(path)),
      dtype_(dtype),
      shape_(std::move(row_shape)),
      row_bytes_(dtype == DType::text ? sizeof(char32_t) : dtype_size(dtype)),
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

TextNpyWriter::TextNpyWriter(std::filesystem::path path, std::filesystem::path spool, size_t buffer_bytes)
    : path_(std::move(path)),
      spool_path_(std::move(spool)),
      buffer_bytes_(buffer_bytes),
      spool_(spool_path_, DType::uint32, {}, buffer_bytes) {}

void TextNpyWriter::append(std::string_view text) {
  std::u32string codes = code_points(text);
  width_ = std::max(width_, codes.size());
  codes.insert(codes.begin(), static_cast<char32_t>(codes.size()));
  spool_.append(reinterpret_cast<const std::byte*>(codes.data()), std::ssize(codes));
  ++count_;
}

void TextNpyWriter::finish() {
  spool_.finish();
  std::ifstream spooled(spool_path_, std::ios::binary);
  spooled.exceptions(std::ios::failbit | std::ios::badbit);
  spooled.seekg(kNpyHeaderBytes);
  NpyWriter out(path_, DType::text, {static_cast<int64_t>(width_)}, buffer_bytes_);
  for (std::u32string row; count_ > 0; --count_) {
    char32_t size = 0;
    spooled.read(reinterpret_cast<char*>(&size), sizeof size);
    row.assign(width_, 0);
    spooled.read(reinterpret_cast<char*>(row.data()),
                 static_cast<std::streamsize>(std::min<size_t>(size, width_) * sizeof size));
    out.append(reinterpret_cast<const std::byte*>(row.data()), 1);
  }
  out.finish();
  std::filesystem::remove(spool_path_);
}

}  // namespace replaydb::cli
