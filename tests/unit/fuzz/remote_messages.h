#pragma once

#include "fuzz/example_store.h"
#include "fuzz/record_mutator.h"
#include "remote/sender.h"
#include "remote/shard.h"
#include "remote/sharded_draw.h"
#include "remote/updates.h"

// These targets mutate the messages that real senders, shards and draws have made, and deliver them.
namespace replaydb::fuzz {

// This target gives a shard an append request or an update, and then reads what the shard has stored.
class WriteMessages {
 public:
  WriteMessages() {
    Store::open(empty_.path(), example_options()).close();
    empty_.save_files();
    const Store store = Store::open(filled_.path(), example_options());
    const std::vector<int64_t> ids = add_examples(store, 0, 10);
    add_late_column(store);
    const Bytes schema = Shard(store).agree({});
    store.close();
    filled_.save_files();

    Sender sender(example_options(), kMiB);
    sender.use_schema(schema);
    for (int64_t t = 0; t < 8; ++t) {
      const ExampleStep step(t / 2 + 2);
      std::vector<Value> values = step.values();
      if (t % 3 == 0) values.push_back(step.label());
      const std::vector<double> priorities(t % 2, 2.0);
      sender.add({.values = values, .stream = t % 2, .priorities = priorities}, {}, false);
    }
    append_request = *sender.dispatch(0).append_requests.at(0);
    update = encode_update(schema, example_options(),
                           {std::span(ids).first(3), Shape{3}, ExampleStep(3).updates()})
                 .bytes;
  }

  // The input's first byte says whether the shard is still empty. It then takes its schema from the request.
  [[nodiscard]] bool run_append(ByteSpan input) const {
    const auto original = decode_record<AppendRequest>(append_request, "the original");
    return deliver_append(RecordMutator::mutate(original, input.subspan(1)),
                          load<uint8_t>(input.data()) % 4 == 3);
  }
  [[nodiscard]] bool run_update(ByteSpan input) const {
    return deliver_update(RecordMutator::mutate(decode_record<SentUpdate>(update, "the original"), input));
  }

  // These return whether all calls succeeded.
  [[nodiscard]] bool deliver_append(ByteSpan message, bool to_empty_shard = false) const {
    return deliver(to_empty_shard ? empty_ : filled_,
                   [&](Shard& shard) { shard.receive(1, 0, {&message, 1}); });
  }
  [[nodiscard]] bool deliver_update(ByteSpan message) const {
    return deliver(filled_, [&](Shard& shard) { shard.update(message); });
  }

  Bytes append_request;
  Bytes update;

 private:
  // Steps are read by other code before their commit than after it.
  static bool deliver(const ScratchStore& scratch, const std::function<void(Shard&)>& send) {
    scratch.restore_files();
    Outcome outcome;
    with_handle(scratch.path(), Mode::append, outcome, [&](const Store& store) {
      Shard shard(store);
      outcome.attempt([&] { send(shard); });
      outcome.attempt([&] { touch(store.slice(0, INT64_MAX)); });
      store.flush();
      if (outcome.accepted()) read_in_every_way(store, outcome);
    });
    return outcome.accepted();
  }

  ScratchStore empty_;
  ScratchStore filled_;
};

// This target gives a shard a draw request, or gives a learner a draw reply. Neither changes the store.
class DrawMessages {
 public:
  DrawMessages() {
    add_examples(store_, 0, 20);
    add_late_column(store_);
    store_.flush();
    shard_.emplace(store_);
    const std::vector<std::string> fields = {"obs", "note", "points", "bonus", "reward"};
    const Offsets offsets = {{"obs", {-1, 0}}, {"note", {0, 1}}, {"points", {2}}, {"bonus", {1}}};
    examples_ = {Request::steps(3, {.n_step = 2, .seed = 1}),
                 Request::steps(3, {.fields = fields, .seed = 1, .offsets = offsets}),
                 Request::sequences(3, 2, {.seed = 1}),
                 Request::sequences(3, 4, {.pad = true, .fields = fields, .seed = 1})};
  }

  // In both targets, the input's first byte picks the draw, and the rest mutates the message.
  [[nodiscard]] bool run_request(ByteSpan input) const {
    const Bytes message = RecordMutator::mutate(request_of(load<uint8_t>(input.data())), input.subspan(1));
    return !is_large_valid_draw(message) && deliver_request(message);
  }
  [[nodiscard]] bool run_reply(ByteSpan input) const {
    return deliver_reply(load<uint8_t>(input.data()), [&](const DrawReply& reply) {
      return RecordMutator::mutate(reply, input.subspan(1));
    });
  }

  [[nodiscard]] DrawRequest request_of(size_t example) const {
    auto request = decode_record<DrawRequest>(start_draw(example).draw_requests().at(0), "the original");
    request.request.n = 3;
    return request;
  }

  // These return whether all calls succeeded.
  [[nodiscard]] bool deliver_request(const Bytes& message) const {
    Outcome outcome;
    outcome.attempt([&] { std::ignore = shard_->reply(message); });
    return outcome.accepted();
  }

  // The one shard answers for all shards of the draw. Only the first shard's replies with rows are changed.
  [[nodiscard]] bool deliver_reply(size_t example,
                                   const std::function<Bytes(const DrawReply&)>& change) const {
    ShardedDraw draw = start_draw(example);
    std::deque<Bytes> replies;  // The draw borrows them.
    Outcome outcome;
    outcome.attempt([&] {
      for (int round = 0;; ++round) {
        if (round == kMaxRounds) throw std::logic_error("a draw does not stop asking");
        ShardedDraw::Messages messages;
        for (const auto& [shard, request] : draw.draw_requests()) {
          Bytes& reply = replies.emplace_back(shard_->reply(request));
          const auto decoded = decode_record<DrawReply>(reply, "the original");
          if (shard == 0 && decoded.rows > 0) reply = change(decoded);
          messages[shard] = reply;
        }
        if (messages.empty()) break;
        draw.take(messages);
      }
      for (std::vector<Batch> batches; !(batches = draw.next_batches()).empty();)
        std::ranges::for_each(batches, touch);
      std::ignore = draw.largest_priority_and_stale_shards();
    });
    return outcome.accepted();
  }

 private:
  static constexpr int kMaxRounds = 10;

  // A draw has one shard or two, since the replies of two are also compared with each other.
  [[nodiscard]] ShardedDraw start_draw(size_t example) const {
    const size_t shards = 1 + example / examples_.size() % 2;
    return {std::make_shared<ShardSampler>(shards, kMiB), examples_[example % examples_.size()], 2, 1};
  }

  // A caller may ask for kMaxCallSteps steps, and gets a huge batch then. That is no fault, but it is slow.
  static bool is_large_valid_draw(const Bytes& message) {
    const auto decoded = unless_damaged([&] { return decode_record<DrawRequest>(message, "a request"); });
    if (!decoded) return false;
    const Request& request = decoded->request;
    const double steps = static_cast<double>(std::max<int64_t>(request.n, 1)) *
                         static_cast<double>(request.length.value_or(1));
    return request.n >= 0 && steps > 1000 && steps <= kMaxCallSteps;
  }

  ScratchStore scratch_;
  Store store_ = Store::open(scratch_.path(), example_options());
  std::optional<Shard> shard_;
  std::vector<Request> examples_;
};

}  // namespace replaydb::fuzz
