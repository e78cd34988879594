#include "remote/updates.h"

#include "base/waiting.h"
#include "codec/blob.h"
#include "write/add_request.h"
#include "write/update_request.h"

namespace replaydb {

EncodedUpdate encode_update(ByteSpan schema, const Options& options, const UpdateRequest& request) {
  request.check();
  SentUpdate update{decode_record<SentSchema>(schema, "a shard's schema")};
  const SchemaRef stored = update.schema.decode();
  const UpdateValues checked(request, *stored);
  StepConverter converter;
  checked.validate(*stored, options, converter);
  if (const auto revealed = request.ids.empty() ? nullptr : with_revealed(*stored, converter))
    return {encode_record(SentSchema::of(*revealed)), true};
  BlobEncoder blobs;
  for (size_t i = 0; i < request.ids.size(); ++i) {
    if (request.ids[i] < 0) continue;
    const std::span<const ColumnBytes> values = converter.convert(i);
    for (const size_t column : checked.columns) {
      if (!values[column].present) continue;
      const ByteSpan cell = blobs.encode_cell(stored->columns[column], values[column]);
      update.cells.push_back({static_cast<uint32_t>(update.ids.size()),
                              static_cast<uint32_t>(column),
                              {cell.begin(), cell.end()}});
    }
    update.ids.push_back(request.ids[i]);
    if (update.ids.size() % 256 == 0) check_interrupt();
  }
  return {encode_record(update)};
}

}  // namespace replaydb
