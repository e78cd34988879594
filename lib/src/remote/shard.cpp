#include "remote/shard.h"

#include "api/adapters.h"
#include "remote/agreement.h"
#include "remote/sent_batch.h"
#include "sampling/draw.h"
#include "schema/names.h"

namespace replaydb {
namespace {

// Checks the arguments as a local call does, except that a draw request may ask for no rows.
Request checked_request(const DrawRequest& draw_request) {
  const Request& sent = draw_request.request;
  const int64_t n = sent.n == 0 ? 1 : sent.n;
  const Offsets offsets(draw_request.offsets.begin(), draw_request.offsets.end());
  Request request =
      sent.length ? Request::sequences(n, *sent.length,
                                       {sent.across_episodes, sent.pad, sent.beta, sent.fields, sent.seed})
                  : Request::steps(n, {sent.n_step, sent.gamma, sent.beta, sent.fields, sent.seed, offsets});
  request.n = sent.n;
  return request;
}

}  // namespace

Shard::Shard(Store store) : store_(std::move(store)) {
  const auto connection = connection_of(store_);
  {
    const Lock calls(connection->writer.calls());
    connection->writer.become_writer();
  }
  store_.end_episode();
}

SchemaRef Shard::agree_to(const Schema& other) {
  const auto connection = connection_of(store_);
  const Lock calls(connection->writer.calls());
  SchemaRef own = connection->readers.committed()->schema;
  const auto agreed = agreed_schema(*own, other);
  if (!agreed) return own;
  check_budget(connection->options, agreed->stored_step_bytes, agreed->scratch_bytes);
  connection->writer.commit([&](Edit& edit, const Snapshot&) { edit.change_schema(*own, *agreed); });
  return connection->readers.committed()->schema;
}

Bytes Shard::agree(std::optional<ByteSpan> schema) {
  if (schema) agree_to(*decode_record<SentSchema>(*schema, "a schema that was sent").decode());
  return encode_record(SentSchema::of(*connection_of(store_)->readers.committed()->schema));
}

Shard::AppendReply Shard::receive(uint64_t sender, uint64_t durable,
                                  std::span<const ByteSpan> append_requests) {
  AppendReply reply{std::max(connection_of(store_)->writer.position_of(sender), durable)};
  for (const ByteSpan bytes : append_requests) {
    const auto append_request = decode_record<AppendRequest>(bytes, "a message with steps");
    if (reply.stored - append_request.position < append_request.streams.size())
      add(sender, append_request, reply);
  }
  return reply;
}

void Shard::add(uint64_t sender, const AppendRequest& append_request, AppendReply& reply) {
  const auto connection = connection_of(store_);
  const SchemaRef other = append_request.schema.decode();
  // The sender's late columns are not agreed to, because a restore may have removed them since the steps were
  // encoded.
  const SchemaRef own = agree_to(Schema(other->of_rows()));
  check_same_rows(*own, *other);
  const size_t count = append_request.streams.size();
  const size_t row_bytes = own->row_bytes - kRowHeaderBytes;
  if (append_request.rows.size() != count * row_bytes) fail<CorruptError>("a message with steps is damaged");
  const ReceivedCells cells(*own, *other, append_request.cells, count);
  if (cells.removed_field) {
    reply.refusal = fmt::format(
        "steps were stored without field {}, which a restore has removed; add_field() adds it again",
        quote(plain_name(*cells.removed_field)));
  }
  if (const uint64_t generation = connection->readers.committed()->generation;
      std::exchange(generation_, generation) != generation) {
    numbers_.clear();
    by_stream_.clear();
  }
  const size_t most_streams =
      std::min<uint64_t>(kMaxStreams, Appender::most_streams(*own, *connection->budget));
  const auto has_priority = [&](size_t step) {
    return step < append_request.priorities.size() && !std::isnan(append_request.priorities[step]);
  };
  const auto begins = std::make_unique<bool[]>(count);
  std::ranges::copy(append_request.begins_episode, begins.get());
  // The steps are added in runs. In a run, either every step has a priority or none has, and no stream's
  // number is given to another stream.
  for (size_t first = reply.stored - append_request.position; first < count;) {
    std::vector<int64_t> streams;
    for (size_t step = first;
         step < std::min(count, first + most_streams) && has_priority(step) == has_priority(first); ++step)
      streams.push_back(number_of({sender, append_request.streams[step]}, most_streams));
    AddRequest run{.several = true, .streams = streams, .is_first = {&begins[first], streams.size()}};
    if (has_priority(first))
      run.priorities = std::span(append_request.priorities).subspan(first, streams.size());
    connection->writer.add_encoded(run, [&](size_t nth) {
      const size_t step = first + nth;
      return EncodedStep{std::span(append_request.rows).subspan(step * row_bytes, row_bytes),
                         append_request.tiles,
                         cells.of(step),
                         {sender, append_request.position + step + 1}};
    });
    first += streams.size();
  }
  reply.stored = append_request.position + count;
}

// Senders that have gone leave their episodes open, so when the numbers run out, the least recently used
// number is taken over and its episode is cut.
uint32_t Shard::number_of(SenderStream stream, size_t most_streams) {
  if (const auto known = by_stream_.find(stream); known != by_stream_.end()) {
    numbers_.splice(numbers_.end(), numbers_, known->second);
    return known->second->second;
  }
  const bool is_full = numbers_.size() >= most_streams;
  const auto number = static_cast<uint32_t>(is_full ? numbers_.front().second : numbers_.size());
  store_.end_episode(number);
  if (is_full) {
    by_stream_.erase(numbers_.front().first);
    numbers_.pop_front();
  }
  by_stream_.emplace(stream, numbers_.emplace(numbers_.end(), stream, number));
  return number;
}

uint64_t Shard::committed_position(uint64_t sender) const {
  return find_position(connection_of(store_)->readers.committed()->root.senders, sender).value_or(0);
}

std::optional<PrioritySettings> Shard::priority_settings() const {
  return connection_of(store_)->readers.committed()->root.priorities;
}

size_t Shard::update(ByteSpan message) {
  const auto update = decode_record<SentUpdate>(message, "a message with an update");
  const auto connection = connection_of(store_);
  const SchemaRef other = update.schema.decode();
  const ReceivedCells cells(*agree_to(Schema(other->of_rows())), *other, update.cells, update.ids.size());
  if (cells.removed_field) {
    fail<SchemaError>("a restore has removed field {}; add_field() adds it again",
                      quote(plain_name(*cells.removed_field)));
  }
  return connection->writer.update_encoded(update.ids, [&](size_t index) { return cells.of(index); });
}

Bytes Shard::reply(ByteSpan draw_request_bytes) const {
  const auto draw_request = decode_record<DrawRequest>(draw_request_bytes, "a request for steps");
  const auto connection = connection_of(store_);
  Request request = checked_request(draw_request);
  const Masses all = store_.source()->masses({});
  DrawReply reply{all.steps, all.total, all.least, all.largest_priority};
  if (request.length && !draw_request.is_only_shard)
    reply.total_mass = store_.source()->masses(request).total;
  if (reply.total_mass == 0) request.n = 1;  // The draw will fail, and its error says why.
  if (request.n == 0) return encode_record(reply);
  Undecoded undecoded{TileSet(connection->budget->arrays())};
  request.undecoded = &undecoded;
  try {
    return encode_reply(reply, draw(connection->sampling, request), undecoded);
  } catch (const EmptyError& error) {
    reply.total_mass = 0;
    reply.why_empty = error.what();
    return encode_record(reply);
  }
}

}  // namespace replaydb
