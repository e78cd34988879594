#include "maintenance/rewriter.h"

#include "base/waiting.h"
#include "maintenance/same_fields.h"
#include "write/appender.h"

namespace replaydb {
namespace {

bool may_continue(Rows& rows, const RowRef& place, const RowHeader& header) {
  try {
    const RowRef next = rows.next(place, header);
    return next && !rows.snapshot().dropped().contains(next.seq());
  } catch (const CorruptError&) {
    return true;  // a repair must work even if a segment's directories are damaged
  }
}

}  // namespace

Rewriter::Rewriter(Edit& edit, std::shared_ptr<const Schema> schema)
    : edit_(edit), schema_(std::move(schema)) {
  edit.put_late_columns(*schema_);
  encoder_.use_schema(*schema_);
}

WriteBuffer& Rewriter::open_buffer() {
  if (write_buffer_ && write_buffer_->full()) write_segment();
  if (!write_buffer_) {
    const uint64_t target =
        std::min(std::max(edit_.root.max_disk.value_or(UINT64_MAX) / 16, 8 * kKiB), segment_bytes_);
    write_buffer_ = std::make_unique<WriteBuffer>(buffer_pages_, target, schema_->row_bytes,
                                                  WriteBuffer::Origin{.address = next_address()});
  }
  return *write_buffer_;
}

void Rewriter::append_tile(ByteSpan tile, size_t column) {
  open_buffer().append_tile(tile, column);
  edit_.root.next_address += tile.size();
}

void Rewriter::write_segment() {
  Version& live = edit_.root.live;
  const SegmentInput input = SegmentInput::of(*write_buffer_, live.end_seq);
  const SegmentRef segment = put_segment(edit_, {&input, 1}, image_);
  segments_.push_back(segment);
  if (first_serial_ == 0) first_serial_ = segment->serial;
  live.segments.add(SerialSet::between(first_serial_, segment->serial + 1));
  live.digest ^= segment->salt;
  live.end_seq += segment->rows;
  edit_.append_masses(live.end_seq, write_buffer_->fill().masses);
  write_buffer_.reset();
  edit_.spill();
}

void Rewriter::append(std::span<const ColumnBytes> step, RowHeader header, std::optional<float> mass,
                      Chain& chain) {
  const uint64_t needs_from = encoder_.encode(step, chain.frames);
  if (recut_from_ != nullptr) chain.cutter.apply(*recut_from_, encoder_.ends_episode(), header);
  // Only the other chains count here, so a lone chain shares frames however large they are.
  if (encoder_.memory_bytes() - chain.frames.bytes() > kFrameMemoryLimit) encoder_.forget(chain.frames);
  if (!chain.kept) header.previous = kNoId;
  save(encoder_.row().data(), header);
  WriteBuffer& write_buffer = open_buffer();
  const uint64_t seq = edit_.root.live.end_seq + write_buffer.fill().rows;
  if (seq >= first_kept_seq_) late_.add(seq, header.stream, step);
  write_buffer.append_row(encoder_.row(), needs_from, mass);
  count_variable_bytes(*schema_, encoder_.row().data(), write_buffer);
}

void Rewriter::add(Scanner& source, const Options& options) {
  std::unordered_map<uint64_t, Chain> chains;  // unfinished chains, by the id of their last step so far
  std::vector<ColumnBytes> step(schema_->columns.size());
  std::vector<ColumnCopier> copiers = column_copiers(*source.snapshot().schema(), *schema_);
  Transcoder transcoder(source.cache(), source.snapshot(), *schema_);
  recut_from_ = have_same_end_flags(*source.snapshot().schema(), *schema_) ? nullptr : &source.reader();
  const MassTree* masses = source.snapshot().root().priorities ? &source.masses() : nullptr;
  encoder_.reset_memory_bytes();
  segment_bytes_ = options.segment_bytes;
  first_kept_seq_ = options.first_kept_seq;
  std::vector<RowRef> window;
  const auto copy_step = [&](size_t index) {
    const RowRef& place = window[index];
    RowHeader header{};
    try {
      header = source.reader().start(place);
      // Lossy frames are copied without being decoded, so a repair decodes them to find their damage.
      for (const ColumnSpec& column : source.snapshot().schema()->columns) {
        if (options.skip_damaged && is_lossy(column.field)) source.reader().decoded(column);
      }
      for (size_t i = 0; i < step.size(); ++i) {
        const EncodedFrames* frames = transcoder.find(index, i);
        step[i] = frames != nullptr ? ColumnBytes{.present = true, .frames = frames}
                                    : copiers[i].read(source.reader());
      }
    } catch (const CorruptError&) {
      if (options.skip_damaged) return;
      throw;
    }
    const uint64_t id = header.id;
    const bool continues = may_continue(source.rows(), place, header);
    auto previous = chains.extract(header.previous);
    const bool keep = !options.keep || options.keep(place, header);
    Chain& chain = chains[id] = previous ? std::move(previous.mapped()) : Chain();
    if (keep) {
      header.id += options.id_offset;
      header.previous += options.id_offset;
      append(step, header, masses != nullptr ? std::optional(masses->at(place.seq())) : std::nullopt, chain);
    }
    chain.kept = keep;
    if (continues) return;
    encoder_.forget(chain.frames);
    chains.erase(id);
  };
  const auto copy_window = [&] {
    transcoder.encode(window);
    for (size_t index = 0; index < window.size(); ++index) copy_step(index);
    window.clear();
  };
  // The scan runs ahead by a window, whose steps are not done yet.
  const auto progress = [&](uint64_t done, uint64_t total) {
    if (options.progress) options.progress(done - window.size(), total);
  };
  source.each_step(progress, [&](const RowRef& place) {
    window.push_back(place);
    if (window.size() >= transcoder.window_steps()) copy_window();
  });
  copy_window();
  progress(source.snapshot().size(), source.snapshot().size());
  if (write_buffer_) write_segment();
}

void Rewriter::finish() { late_.finish(); }

Version without_steps(const Version& version) {
  Version empty;
  empty.added = version.added;
  empty.largest_priority = version.largest_priority;
  empty.streams = version.streams;
  return empty;
}

void rewrite_checkpoint(Edit& edit, const SchemaRecord& rows, Scanner& source,
                        const Rewriter::Options& options, CheckpointRecord& record) {
  Version live = std::exchange(edit.root.live, without_steps(record.version));
  std::vector<ColumnSpec> late;
  accept_late_fields(late, rows, StoreFields(source.snapshot()));
  Rewriter rewriter(edit, std::make_shared<const Schema>(rows, late));
  rewriter.add(source, options);
  rewriter.finish();
  record.version = std::exchange(edit.root.live, std::move(live));
  for (StreamsRef& ref : record.version.streams) {
    const auto streams = source.snapshot().data().read_lmdb([&](const LmdbReader& reader) {
      std::vector<StreamState> states;
      reader.each_stream(ref, [&](StreamState& state) {
        state.last_id += state.last_id == kNoId ? 0 : options.id_offset;
        states.push_back(std::move(state));
      });
      return states;
    });
    ref.serial = edit.new_serial();
    edit.put({Kind::streams, ref.serial}, encode_record(streams));
  }
  std::exchange(record.state, {}).each([&](uint64_t serial) {
    check_interrupt();
    edit.put_state(record, source.snapshot().data().read_lmdb(
                               [&](const LmdbReader& reader) { return reader.state(serial); }));
  });
}

}  // namespace replaydb
