#include "remote/updates.h"

#include "base/waiting.h"
#include "codec/blob.h"
#include "write/additions.h"
#include "write/revised_values.h"

namespace replaydb {

EncodedUpdate encode_update(ByteSpan schema, const Options& options, const Revision& revision) {
  revision.check();
  SentUpdate update{decode_record<SentSchema>(schema, "a shard's schema")};
  const SchemaRef stored = update.schema.decode();
  const RevisedValues revised(revision, *stored);
  StepConverter converter;
  revised.validate(*stored, options, converter);
  if (const auto revealed = revision.ids.empty() ? nullptr : with_revealed(*stored, converter))
    return {encode_record(SentSchema::of(*revealed)), true};
  BlobEncoder blobs;
  for (size_t i = 0; i < revision.ids.size(); ++i) {
    if (revision.ids[i] < 0) continue;
    const std::span<const LeafBytes> values = converter.convert(i);
    for (const size_t leaf : revised.leaves) {
      if (!values[leaf].present) continue;
      const ByteSpan cell = blobs.encode_cell(stored->leaves[leaf], values[leaf]);
      update.cells.push_back({static_cast<uint32_t>(update.ids.size()),
                              static_cast<uint32_t>(leaf),
                              {cell.begin(), cell.end()}});
    }
    update.ids.push_back(revision.ids[i]);
    if (update.ids.size() % 256 == 0) check_interrupt();
  }
  return {encode_record(update)};
}

}  // namespace replaydb
