// The two ends of a sharded store's messages. Python carries them, and never looks inside.
#include "bindings.h"

#include <nanobind/stl/map.h>

#include <set>

#include "remote/sender.h"
#include "remote/shard.h"
#include "remote/sharded_draw.h"
#include "remote/updates.h"

namespace replaydb::python {
namespace {

using namespace nb::literals;

nb::bytes to_bytes(ByteSpan bytes) { return nb::bytes(static_cast<const void*>(bytes.data()), bytes.size()); }
ByteSpan bytes_in(const nb::bytes& bytes) { return std::as_bytes(std::span(bytes.c_str(), bytes.size())); }

StepValues::SchemaOf schema_in(const std::optional<nb::bytes>& message) {
  return [&message] {
    return message ? decode_record<SentSchema>(bytes_in(*message), "a shard's schema").decode() : nullptr;
  };
}

// One call's steps, which may go to several shards. It keeps alive what the AddRequest borrows.
struct SentSteps {
  SentSteps(nb::handle step, nb::handle fields, bool several, std::optional<int64_t> stream,
            MaybeVector<int64_t> given_streams, MaybeVector<bool> given_skip,
            MaybeVector<double> given_priority, bool consecutive, const std::optional<nb::bytes>& schema)
      : values(step, fields, schema_in(schema), several),
        streams(std::move(given_streams)),
        skip(std::move(given_skip)),
        priority(std::move(given_priority)),
        request{values.values(),
                several,
                stream,
                per_step("streams", streams, values),
                per_step("skip", skip, values),
                per_step("priority", priority, values)} {
    if (!stream && !consecutive) return;
    const AddOptions options = values.consecutive(stream, {});
    request.stream = options.streams.empty() ? std::optional(options.stream) : std::nullopt;
    request.streams = options.streams;
    request.is_first = options.is_first;
  }

  [[nodiscard]] std::vector<uint32_t> distinct_streams() const {
    const size_t count = request.checked_count();
    std::vector<uint32_t> distinct;
    std::set<uint32_t> seen;
    for (size_t step = 0; step < (request.stream ? std::min<size_t>(count, 1) : count); ++step) {
      if (!request.skips(step) && seen.insert(request.stream_of(step)).second)
        distinct.push_back(request.stream_of(step));
    }
    return distinct;
  }

  StepValues values;
  MaybeVector<int64_t> streams;
  MaybeVector<bool> skip;
  MaybeVector<double> priority;
  AddRequest request;
};

struct HeldDraw {
  ShardedDraw draw;
  std::vector<Vector<uint8_t>> replies{};  // keeps alive the replies that the draw borrows
};

void bind_writing_end(nb::module_& module) {
  nb::class_<Options>(module, "WriterOptions")
      .def(
          "__init__",
          [](Options* self, std::vector<Field> fields, uint64_t memory, std::optional<double> alpha,
             std::optional<double> eps) {
            new (self) Options{
                .memory = memory, .fields = std::move(fields), .priority_alpha = alpha, .priority_eps = eps};
          },
          "fields"_a, "memory"_a, "priority_alpha"_a.none(), "priority_eps"_a.none())
      .def("check_priorities", [](const Options& self, const Vector<double>& priorities) {
        check_sent_priorities(self, span_of(priorities));
      });

  nb::class_<SentSteps>(module, "Steps")
      .def(nb::init<nb::handle, nb::handle, bool, std::optional<int64_t>, MaybeVector<int64_t>,
                    MaybeVector<bool>, MaybeVector<double>, bool, const std::optional<nb::bytes>&>(),
           "step"_a.none(), "fields"_a, "several"_a, "stream"_a.none(), "streams"_a.none(), "skip"_a.none(),
           "priority"_a.none(), "consecutive"_a = false, "schema"_a = nb::none())
      .def("streams", &SentSteps::distinct_streams);

  nb::class_<Sender>(module, "Sender")
      .def(nb::init<Options, size_t>())
      .def("use_schema",
           [](Sender& self, const nb::bytes& schema) {
             without_gil([&, bytes = bytes_in(schema)] { self.use_schema(bytes); });
           })
      .def(
          "add",
          [](Sender& self, const SentSteps& steps, const std::optional<std::vector<int64_t>>& streams,
             bool only_check) {
            const auto schema = without_gil([&] { return self.add(steps.request, streams, only_check); });
            return schema ? nb::object(to_bytes(*schema)) : nb::none();
          },
          "steps"_a, "streams"_a.none(), "only_check"_a)
      .def("end_episode", &Sender::end_episode, "stream"_a.none(), Released())
      .def("dispatch",
           [](Sender& self, uint64_t stored) {
             const Sender::Dispatch next = without_gil([&] { return self.dispatch(stored); });
             nb::list append_requests;
             for (const auto& append_request : next.append_requests)
               append_requests.append(to_bytes(*append_request));
             return nb::make_tuple(append_requests, next.is_last, next.bytes_before);
           })
      .def("release", &Sender::release, Released())
      .def_prop_ro("id", &Sender::id)
      .def_prop_ro("accepted", &Sender::accepted)
      .def_prop_ro("sealed", &Sender::sealed)
      .def_prop_ro("held_bytes", &Sender::held_bytes);

  module.def(
      "encode_update",
      [](const nb::bytes& schema, const Options& options, const Vector<int64_t>& ids, const Shape& id_shape,
         nb::handle values, nb::handle fields) {
        const StepValues steps(values, fields, schema_in(schema), !id_shape.empty(), id_shape);
        const EncodedUpdate update = without_gil([&, bytes = bytes_in(schema)] {
          return encode_update(bytes, options, {span_of(ids), id_shape, steps.values()});
        });
        return nb::make_tuple(to_bytes(update.bytes), update.is_schema);
      },
      "schema"_a, "options"_a, "ids"_a, "id_shape"_a, "values"_a.none(), "fields"_a);
}

void bind_shard(nb::module_& module) {
  nb::class_<Shard>(module, "Shard")
      .def(nb::init<Store>(), Released())
      .def(
          "agree",
          [](Shard& self, const std::optional<nb::bytes>& schema) {
            const auto bytes = schema ? std::optional(bytes_in(*schema)) : std::nullopt;
            return to_bytes(without_gil([&] { return self.agree(bytes); }));
          },
          "schema"_a.none())
      .def("receive",
           [](Shard& self, uint64_t sender, uint64_t durable, const std::vector<nb::bytes>& append_requests) {
             std::vector<ByteSpan> spans(append_requests.size());
             std::ranges::transform(append_requests, spans.begin(), bytes_in);
             const Shard::AppendReply reply =
                 without_gil([&] { return self.receive(sender, durable, spans); });
             return std::pair(reply.stored, reply.refusal);
           })
      .def("committed_position", &Shard::committed_position, Released())
      .def("priority_settings",
           [](const Shard& self) {
             const auto settings = without_gil([&] { return self.priority_settings(); });
             return settings ? std::optional(std::pair(settings->alpha, settings->eps)) : std::nullopt;
           })
      .def("update",
           [](Shard& self, const nb::bytes& message) {
             return without_gil([&, bytes = bytes_in(message)] { return self.update(bytes); });
           })
      .def("reply_to", [](const Shard& self, const nb::bytes& draw_request) {
        // The reply is returned as an array, which Ray hands to the learner without a copy.
        const auto bytes = std::make_shared<Bytes>(
            without_gil([&, given = bytes_in(draw_request)] { return self.reply(given); }));
        return to_python(Array{DType::uint8, {std::ssize(*bytes)}, {bytes, bytes->data()}});
      });
}

void bind_sampling_end(nb::module_& module) {
  nb::class_<ShardSampler>(module, "ShardSampler")
      .def(nb::init<size_t, uint64_t>())
      .def("forget_masses", &ShardSampler::forget_masses);

  nb::class_<HeldDraw>(module, "ShardedDraw")
      .def("__init__",
           [](HeldDraw* self, std::shared_ptr<ShardSampler> sampler, int64_t n, const EpochOptions& options,
              size_t batches, uint64_t seed) {
             new (self) HeldDraw{{std::move(sampler), Request::of(n, options), batches, seed}};
           })
      .def("draw_requests",
           [](const HeldDraw& self) {
             nb::dict draw_requests;
             for (const auto& [shard, draw_request] : self.draw.draw_requests())
               draw_requests[nb::int_(shard)] = to_bytes(draw_request);
             return draw_requests;
           })
      .def("take",
           [](HeldDraw& self, const std::map<size_t, Vector<uint8_t>>& replies) {
             ShardedDraw::Messages messages;
             for (const auto& [shard, reply] : replies)
               messages[shard] = std::as_bytes(span_of(self.replies.emplace_back(reply)));
             without_gil([&] { self.draw.take(messages); });
           })
      .def("next_batches",
           [](HeldDraw& self) {
             nb::list batches;
             for (const Batch& batch : without_gil([&] { return self.draw.next_batches(); }))
               batches.append(to_python(batch));
             return batches;
           })
      .def("largest_priority_and_stale_shards",
           [](const HeldDraw& self) { return self.draw.largest_priority_and_stale_shards(); });
}

}  // namespace

void bind_remote(nb::module_& module) {
  bind_writing_end(module);
  bind_shard(module);
  bind_sampling_end(module);
}

}  // namespace replaydb::python
