#include "write/add_request.h"

#include "base/waiting.h"
#include "format/segment_format.h"
#include "replaydb/units.h"
#include "schema/infer.h"

namespace replaydb {

void check_stream(int64_t stream) {
  require(stream >= 0 && stream <= UINT32_MAX, "stream must be from 0 to {}, got {}", UINT32_MAX, stream);
}

// Writers that run at the same time take their ids from different blocks, so the block tells their streams
// apart. A stream's new number depends on nothing else, so a store may be read and added in pieces. The
// streams of the first block keep their numbers.
std::vector<int64_t> streams_apart(std::span<const int64_t> ids, std::span<const int64_t> streams,
                                   std::optional<int64_t> first) {
  require(ids.size() == streams.size(), "got {} ids but {} streams", ids.size(), streams.size());
  std::vector<int64_t> apart(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const uint64_t block = static_cast<uint64_t>(ids[i]) >> kIdBlockBits;
    apart[i] = static_cast<uint32_t>(streams[i] ^ (block * kMaxStreams));
  }
  if (!first) return apart;
  check_stream(*first);
  // Numbering a piece's streams without gaps would join different envs wherever a piece lacks one of them.
  const bool is_one_stream = std::ranges::adjacent_find(apart, std::not_equal_to()) == apart.end();
  for (int64_t& stream : apart) stream = *first + (is_one_stream ? 0 : stream);
  return apart;
}

size_t AddRequest::checked_count() const {
  const size_t count = several ? count_steps(values) : 1;
  require(count <= kMaxCallSteps, "one call may add {} steps, got {}; add them in several calls",
          kMaxCallSteps, count);
  const auto check_size = [&](const char* name, size_t size) {
    require(size == 0 || size == count, "{} has {} entries, but there are {} steps", name, size, count);
  };
  check_size("streams", streams.size());
  check_size("skip", skip.size());
  check_size("is_first", is_first.size());
  if (priorities.size() != 1) check_size("priority", priorities.size());
  if (stream) check_stream(*stream);
  for (const int64_t each : streams) check_stream(each);
  return count;
}

std::unique_ptr<Schema> validate(const AddRequest& request, size_t count, const Schema& stored,
                                 const Options& options, StepConverter& converter) {
  std::unique_ptr<Schema> changed;
  if (!stored.complete()) {
    changed = std::make_unique<Schema>(
        infer_schema(all_declarations(stored, options.fields), request.values, request.several));
  }
  const Schema& schema = changed ? *changed : stored;
  converter.bind(schema, request.values,
                 request.several ? StepConverter::Steps::several : StepConverter::Steps::one);
  if (changed) check_budget(options, schema.stored_step_bytes, schema.scratch_bytes);
  for (size_t step = 0; converter.may_fail() && step < count; ++step) {
    if (!request.skips(step)) converter.check(step);
    if (step % 4096 == 4095) check_interrupt();
  }
  check_budget(options, schema.stored_step_bytes + converter.largest_variable_bytes(), schema.scratch_bytes);
  auto revealed = with_revealed(schema, converter);
  return revealed ? std::move(revealed) : std::move(changed);
}

std::unique_ptr<Schema> with_revealed(const Schema& schema, const StepConverter& converter) {
  const auto revealed = [&](const ColumnSpec& column) {
    return column.hidden && converter.brings(column.index);
  };
  if (std::ranges::none_of(schema.columns, revealed)) return nullptr;
  SchemaRecord record = schema.of_rows();
  for (ColumnSpec& column : record.columns) column.hidden &= !revealed(column);
  return std::make_unique<Schema>(std::move(record), schema.late_columns());
}

void check_budget(const Options& options, uint64_t step_bytes, uint64_t scratch_bytes) {
  // A step is in RAM twice, in a write buffer and in a batch or a commit, and its conversion needs scratch
  // space.
  const uint64_t needed = round_up(2 * step_bytes + 2 * scratch_bytes, kMiB);
  if (needed > options.memory) {
    fail<SchemaError>("a step of {} needs memory of at least {}MiB, but the budget is {}",
                      format_size(step_bytes), needed / kMiB, format_size(options.memory));
  }
}

}  // namespace replaydb
