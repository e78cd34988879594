#include "read/catalog.h"

#include <fcntl.h>

#include "storage/audit.h"
#include "storage/directory.h"

namespace replaydb {
namespace {

File open_data_file(const Path& directory) {
  File file(directory / kDataFile, O_RDONLY);
  posix_fadvise(file.fd(), 0, 0, POSIX_FADV_RANDOM);
  return file;
}

uint64_t bookkeeping_bytes(const Segment& segment) {
  return sizeof(Segment) + 96 + 96 * (segment.ids.size() + segment.heap.size()) +
         24 * (segment.parents.size() + segment.uses.size());
}

}  // namespace

struct Catalog::Update {
  bool from_scratch = false;
  uint64_t next_serial = 0;  // segments before this one are known
  uint64_t transaction = 0;
  Root root;
  std::optional<CheckpointRecord> checkpoint;
  std::shared_ptr<const Schema> schema;
  std::vector<std::unique_ptr<Segment>> segments;

  [[nodiscard]] const Version& version() const { return checkpoint ? checkpoint->version : root.live; }
};

void fail_no_checkpoint(const Path& directory, const std::optional<std::string>& name,
                        const std::vector<CheckpointRecord>& existing) {
  std::string names;
  for (const CheckpointRecord& record : existing) {
    if (names.size() < 400) names += (names.empty() ? "; it has " : ", ") + quote(record.name);
  }
  fail<NotFoundError>("store {} has no checkpoint{}{}", quote(directory.native()),
                      name ? " " + quote(*name) : "", names);
}

Catalog::Catalog(const Path& directory, const std::optional<std::string>& checkpoint,
                 const ValueTable* salvaged)
    : directory_(directory),
      checkpoint_name_(checkpoint),
      salvaged_(salvaged),
      file_(open_data_file(directory)) {
  if (salvaged == nullptr) {
    read_lmdb([](const LmdbReader& reader) {
      check_size(reader);
      return true;
    });
  }
  refresh();
}

std::optional<Catalog::Change> Catalog::refresh(uint64_t writer_token) {
  File replacement = file_.replaced() && !file_.moved_to() ? open_data_file(directory_) : File();
  if (!replacement && schema_ && LmdbReader(file_, salvaged_).transaction() == transaction_) return {};
  const File& file = replacement ? replacement : file_;
  Update update = load(file, replacement || schema_ == nullptr || segments_may_move_);
  if (!update.from_scratch && !adds_up(update)) update = load(file, true);
  if (schema_ && update.root.store_id != root_.store_id) {
    fail<NotFoundError>("store {} was replaced by another while it was open; open it again",
                        quote(directory_.native()));
  }
  if (salvaged_ == nullptr && !adds_up(update)) fail<CorruptError>("the table of segments is incomplete");
  if (replacement) file_ = std::move(replacement);

  Change change{update.from_scratch, version().end_seq, 0};
  apply(std::move(update));
  const auto slot = std::ranges::find(root_.writers, writer_token, &WriterSlot::token);
  while (slot != root_.writers.end() && !drafts.empty() && drafts.front()->number <= slot->drafts_committed) {
    change.shift_from += drafts.front()->rows;
    drafts.pop_front();
  }
  change.shift = version().end_seq - change.shift_from;
  for (const auto& draft : drafts) draft->first_seq += change.shift;
  return change;
}

Catalog::Update Catalog::load(const File& file, bool from_scratch) const {
  Update update;
  update.from_scratch = from_scratch;
  update.next_serial = from_scratch ? 0 : root_.next_serial;
  update.root = root_;
  update.schema = from_scratch ? nullptr : schema_;
  // In pieces, since a busy writer outdates a snapshot within milliseconds.
  for (bool whole = false; !whole;) {
    Update piece;
    const auto read_piece = [&](const LmdbReader& reader) {
      piece = {};
      piece.transaction = reader.transaction();
      piece.root = salvaged_ != nullptr ? reader.root() : newest_root(reader);
      piece.from_scratch = piece.root.epoch != update.root.epoch;
      piece.next_serial = piece.from_scratch ? 0 : update.next_serial;
      piece.schema = piece.root.schema_serial == update.root.schema_serial ? update.schema : nullptr;
      return load_some(reader, piece);
    };
    whole = replaydb::read_lmdb(file, read_piece, salvaged_);
    if (!piece.from_scratch) {
      std::ranges::move(piece.segments, std::back_inserter(update.segments));
      piece.segments = std::move(update.segments);
    }
    piece.from_scratch |= update.from_scratch;
    update = std::move(piece);
  }
  std::erase_if(update.segments,
                [&](const auto& segment) { return !update.version().segments.contains(segment->serial); });
  return update;
}

void Catalog::load_checkpoint(const LmdbReader& reader, Update& update) const {
  if (checkpoint_) {
    if (!update.root.checkpoints.contains(checkpoint_->serial)) {
      fail<NotFoundError>("checkpoint {} of store {} was dropped or replaced while it was open",
                          quote(checkpoint_->name), quote(directory_.native()));
    }
    update.checkpoint = checkpoint_;
    return;
  }
  const auto records = reader.checkpoints(update.root);
  const auto found = std::ranges::find(records, *checkpoint_name_, &CheckpointRecord::name);
  if (found == records.end()) fail_no_checkpoint(directory_, checkpoint_name_, records);
  update.checkpoint = *found;
}

bool Catalog::load_some(const LmdbReader& reader, Update& update) const {
  constexpr size_t kSegmentsPerPiece = 256;
  if (checkpoint_name_) load_checkpoint(reader, update);
  if (!update.schema)
    update.schema = Schema::decode(reader.find({Kind::schema, update.root.schema_serial}).value_or(Bytes()));
  const auto take = [&](SegmentEntry entry, const Stored& bytes) {
    if (entry.row_bytes != update.schema->row_bytes) fail<CorruptError>("a segment's entry is damaged");
    auto& segment = update.segments.emplace_back(std::make_unique<Segment>(std::move(entry)));
    segment->file_offset = bytes.offset;
    segment->may_move = !bytes.has_own_pages;
    update.next_serial = segment->serial + 1;
    return update.segments.size() < kSegmentsPerPiece;
  };
  return reader.scan_segments(update.version().segments.from(update.next_serial), take);
}

bool Catalog::adds_up(const Update& update) const {
  const Version& version = update.version();
  uint64_t digest = 0;
  uint64_t covered = version.begin_seq;
  const auto count = [&](const Segment& segment) {
    digest ^= segment.salt;
    if (segment.first_seq <= covered) covered = std::max(covered, segment.end_seq());
  };
  for (const auto& segment : segments_) {
    if (!update.from_scratch && version.segments.contains(segment->serial)) count(*segment);
  }
  for (const auto& segment : update.segments) count(*segment);
  return digest == version.digest && covered == version.end_seq;
}

void Catalog::apply(Update update) {
  const auto stays = [&](const Segment& segment) {
    return !update.from_scratch && update.version().segments.contains(segment.serial);
  };
  const auto goes = [&](const auto& segment) { return !stays(*segment); };
  if (std::ranges::any_of(segments_, goes)) {
    ids_.keep(stays);
    addresses_.keep(stays);
    std::erase_if(segments_, goes);
    first_seqs_.clear();
    stored_bytes_ = memory_bytes_ = 0;
    segments_may_move_ &= !update.from_scratch;
    for (const auto& segment : segments_) {
      first_seqs_.push_back(segment->first_seq);
      stored_bytes_ += segment->disk_bytes();
      memory_bytes_ += bookkeeping_bytes(*segment);
    }
  }
  for (auto& segment : update.segments) insert(std::move(segment));
  transaction_ = update.transaction;
  root_ = std::move(update.root);
  checkpoint_ = std::move(update.checkpoint);
  schema_ = std::move(update.schema);
}

void Catalog::insert(std::unique_ptr<Segment> segment) {
  for (const IdSpan& parents : segment->parents) {
    for (const auto& [span, parent] : ids_.from(parents.first)) {
      if (span.first > parents.last) break;
      parent->children_end_seq = segment->end_seq();
    }
  }
  for (const IdSpan& span : segment->ids) ids_.insert(span.first, {span, segment.get()});
  for (const HeapSpan& span : segment->heap) {
    if (span.end > span.begin) addresses_.insert(span.begin, {span, segment.get()});
  }
  segments_may_move_ |= segment->may_move;
  first_seqs_.push_back(segment->first_seq);
  stored_bytes_ += segment->disk_bytes();
  memory_bytes_ += bookkeeping_bytes(*segment);
  segments_.push_back(std::move(segment));
}

const Segment* Catalog::draft_at(uint64_t seq) const {
  return std::ranges::upper_bound(drafts, seq, {}, [](const auto& draft) { return draft->end_seq(); })->get();
}

const Segment* Catalog::by_serial(uint64_t serial) const {
  const auto found =
      std::ranges::lower_bound(segments_, serial, {}, [](const auto& segment) { return segment->serial; });
  return found != segments_.end() && (*found)->serial == serial ? found->get() : nullptr;
}

SpanIndex<IdSpan>::Entry Catalog::draft_span_of(uint64_t id) const {
  for (const auto& draft : drafts) {
    if (!draft->ids.empty() && draft->ids[0].holds(id)) return {draft->ids[0], draft.get()};
  }
  return {};
}

Catalog::HeapRef Catalog::heap_ref(uint64_t address, size_t size) const {
  const auto holds = [&](const HeapSpan& span) {
    return span.begin <= address && address < span.end && size <= span.end - address;
  };
  if (const auto entries = addresses_.from(address); !entries.empty() && holds(entries[0].span)) {
    return {entries[0].segment, entries[0].span.offset + (address - entries[0].span.begin)};
  }
  for (const auto& draft : drafts) {
    if (holds(draft->heap[0])) return {draft.get(), address - draft->heap[0].begin};
  }
  return {};
}

}  // namespace replaydb
