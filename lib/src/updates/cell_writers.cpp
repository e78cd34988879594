#include "updates/cell_writers.h"

#include "base/random.h"

namespace replaydb {
namespace {

// The size of a pack is a compromise: replacing a blob rewrites its whole pack, but each pack wastes part of
// a page.
constexpr size_t kPackBytes = 512 * kKiB;
constexpr size_t kMaxPackRows = 64;

void write_checksums(uint64_t salt, size_t row_bytes, std::span<std::byte> rows) {
  for (size_t at = 0; at < rows.size(); at += row_bytes)
    save(&rows[at], record_checksum(&rows[at], row_bytes, salt + at));
}

void put_entry_and_bytes(Edit& edit, Kind kind, const auto& entry, std::span<const ByteSpan> pieces) {
  edit.put({kind, entry.serial, 0}, entry.encode());
  edit.put({kind, entry.serial, 1}, pieces);
  edit.hold({kind, entry.serial}, entry.disk_bytes());
}

}  // namespace

OverlayImage::OverlayImage(const ColumnSpec& column, uint64_t seq, const Overlay* old, const File* file)
    : column_(column.index), shape_(cell_bytes(column)), first_seq_(shape_.first_seq(seq)), old_(old) {
  if (old == nullptr) return;
  lines_ = file->read(old->file_offset, old->used_bytes());
  for (size_t at = 0; at < lines_.size(); at += shape_.line_bytes)
    damaged_.push_back(!has_valid_checksum(*old, at, std::span(lines_).subspan(at, shape_.line_bytes)));
}

void OverlayImage::set(uint64_t seq, const std::byte* cell) {
  const size_t at = shape_.line_of(seq) * shape_.line_bytes;
  if (lines_.size() <= at) lines_.resize(at + shape_.line_bytes);
  std::byte* mask = &lines_[at + sizeof(uint32_t)];
  save(mask, load<uint32_t>(mask) | 1U << shape_.slot_of(seq));
  copy_field(lines_.data() + at + OverlayShape::kLineHeaderBytes + shape_.slot_of(seq) * shape_.cell_bytes,
             cell, shape_.cell_bytes);
}

void OverlayImage::put(Edit& edit) {
  const OverlayEntry entry{edit.new_serial(),
                           Random::entropy(),
                           column_,
                           first_seq_,
                           static_cast<uint32_t>(lines_.size() / shape_.line_bytes),
                           static_cast<uint32_t>(shape_.line_bytes)};
  write_checksums(entry.salt, entry.line_bytes, lines_);
  // New checksums must not cover old damage.
  for (size_t line = 0; line < damaged_.size(); ++line)
    lines_[line * shape_.line_bytes] ^= static_cast<std::byte>(damaged_[line] ? 1 : 0);
  put_entry_and_bytes(edit, Kind::overlay, entry, std::array{ByteSpan(lines_)});
  if (old_ != nullptr) edit.release({Kind::overlay, old_->serial}, old_->disk_bytes());
}

void PackWriter::add(PackRow row, ByteSpan blob) {
  row.size = blob.size();
  row.offset = blobs_.size();
  // Consecutive steps with the same value, such as an episode's label, share one copy of the blob.
  if (!rows_.empty() && std::ranges::equal(blob, std::span(blobs_).subspan(rows_.back().offset))) {
    row.offset = rows_.back().offset;
  } else {
    blobs_.insert(blobs_.end(), blob.begin(), blob.end());
  }
  rows_.push_back(row);
  if (blobs_.size() >= kPackBytes || rows_.size() == kMaxPackRows) finish();
}

void PackWriter::finish() {
  if (rows_.empty()) return;
  const PackEntry entry{edit_.new_serial(), Random::entropy(), column_, static_cast<uint32_t>(rows_.size()),
                        static_cast<uint32_t>(blobs_.size())};
  for (PackRow& row : rows_) row.offset += entry.rows_bytes();
  write_checksums(entry.salt, sizeof(PackRow), std::as_writable_bytes(std::span(rows_)));
  put_entry_and_bytes(edit_, Kind::pack, entry,
                      std::array{std::as_bytes(std::span(rows_)), ByteSpan(blobs_)});
  const uint64_t newest = std::ranges::max(rows_, {}, &PackRow::seq).seq;
  for (const PackRow& row : rows_)
    sink_(row.seq, {entry.serial, row.offset, row.size, row.blob_checksum, row.seq == newest ? 1U : 0U});
  rows_.clear();
  blobs_.clear();
  edit_.spill(kAppendBytes + kMiB);
}

}  // namespace replaydb
