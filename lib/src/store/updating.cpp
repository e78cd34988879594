#include "schema/names.h"
#include "store/opening.h"
#include "store/writer.h"

// The Writer's way from a call of update() to the Appender.
namespace replaydb {
namespace {

constexpr size_t kIdsPerLookup = 4096;

// The values of an update, each with a first axis that has an entry for each id. It borrows the Revision.
class RevisedValues {
 public:
  // Throws SchemaError if a field cannot be updated, or a value's axes fit neither the ids nor the field.
  RevisedValues(const Revision& revision, const Schema& schema) {
    axes_.reserve(2 * revision.values.size());
    for (const Value& value : revision.values) {
      const int64_t index = schema.find(value.name);
      if (index < 0) {
        fail<SchemaError>("the store has no field {}; it has {}, and add_field() adds another",
                          quote(plain_name(value.name)),
                          schema.complete() ? schema.list_names() : "no steps yet");
      }
      const Leaf& leaf = schema.leaves[index];
      if (leaf.field.role == Role::end)
        fail<SchemaError>(
            "field {} is an end flag, which cannot be updated; add_field() can hold a label in its place",
            quote(plain_name(value.name)));
      leaves.push_back(index);
      values.push_back(for_each_id(leaf, value, revision));
    }
  }

  std::vector<Value> values;
  std::vector<size_t> leaves;

 private:
  Value for_each_id(const Leaf& leaf, Value value, const Revision& revision) {
    const size_t rank = value.dtype == DType::text ? 1 : leaf.field.shape->size();
    const bool is_one_for_all =
        value.shape.size() == rank && value.lengths == nullptr && value.present == nullptr;
    const size_t lead = is_one_for_all ? 0 : revision.id_shape.size();
    if (!is_one_for_all && (value.shape.size() != lead + rank ||
                            !std::ranges::equal(value.shape.first(lead), revision.id_shape))) {
      fail<SchemaError>(
          "field {}: expected shape {} for all ids, or that after the ids' shape {}; got {}",
          quote(plain_name(value.name)), format_shape(*leaf.field.shape), format_shape(revision.id_shape),
          format_shape(value.shape.first(value.shape.size() -
                                         (value.dtype == DType::text && !value.shape.empty() ? 1 : 0))));
    }
    require(value.strides.empty() || (value.strides.size() == value.shape.size() && lead <= 1),
            "field {}: with ids of several axes, a value must be in C order", quote(plain_name(value.name)));
    Shape& shape = axes_.emplace_back(1, std::ssize(revision.ids));
    shape.insert(shape.end(), value.shape.end() - static_cast<ptrdiff_t>(rank), value.shape.end());
    if (lead == 0) {
      Shape& strides = axes_.emplace_back(rank + 1, 0);
      for (size_t axis = 0; axis < rank; ++axis)
        strides[axis + 1] =
            value.strides.empty()
                ? static_cast<int64_t>(element_count(value.shape.subspan(axis + 1)) * dtype_size(value.dtype))
                : value.strides[axis];
      value.strides = strides;
    }
    value.shape = shape;
    return value;
  }

  std::vector<Shape> axes_;
};

// Ids mostly ascend in a call that is large, and then need no list.
class DistinctIds {
 public:
  explicit DistinctIds(std::span<const int64_t> all)
      : ascend_(std::ranges::adjacent_find(all, std::greater_equal()) == all.end()) {}

  void add(int64_t id) { ascend_ ? void(++count_) : listed_.push_back(id); }
  size_t count() {
    std::ranges::sort(listed_);
    return count_ + (std::unique(listed_.begin(), listed_.end()) - listed_.begin());
  }

 private:
  bool ascend_;
  size_t count_ = 0;
  std::vector<int64_t> listed_;
};

}  // namespace

size_t Writer::update(const Revision& revision) {
  check_writable();
  const Lock calls(calls_);
  for (;;) {
    const StateRef state = parts_.readers.committed();
    const Schema& schema = *state->schema;
    const RevisedValues revised(revision, schema);
    update_converter_.bind(schema, revised.values, StepConverter::Steps::parts);
    for (size_t i = 0; update_converter_.may_fail() && i < revision.ids.size(); ++i) {
      if (revision.ids[i] >= 0) update_converter_.check(i);
      if (i % 4096 == 4095) check_interrupt();
    }
    check_budget(parts_.options, schema.stored_step_bytes + update_converter_.largest_variable_bytes(),
                 schema.scratch_bytes);
    if (revision.only_check || revision.ids.empty()) return 0;
    if (const auto revealed = with_revealed(schema, update_converter_)) {
      change([&](Edit& edit, const ReadView& view) {
        if (view.schema() == state->schema) edit.change_schema(schema, *revealed);
      });
    } else if (!claimed_) {
      become_writer();  // until then, another process could replace the steps and their fields
    } else {
      return apply_update(revision.ids, revised.leaves, *state);
    }
  }
}

size_t Writer::apply_update(std::span<const int64_t> ids, std::span<const size_t> leaves,
                            const CommittedState& state) {
  resume_streams(state.epoch);
  DistinctIds changed(ids);
  std::vector<size_t> live;  // indices of ids
  for (size_t first = 0; first < ids.size(); first += kIdsPerLookup) {
    parts_.readers.read([&](Reading& reading) {
      live.clear();
      for (size_t i = first; i < std::min(first + kIdsPerLookup, ids.size()); ++i) {
        if (reading.rows().find_live(ids[i])) live.push_back(i);
      }
    });
    for (auto next = live.begin(); next != live.end();) {
      // It waits only far past the limit, so that most calls change all or nothing.
      const bool is_start = first == 0 && next == live.begin();
      if (!is_start) check_interrupt();
      wait_for_room(parts_.budget.backlog_limit() + (is_start ? 0 : parts_.budget.backlog_limit() / 2));
      Lock lock(mutex_);
      appender_.use_schema(state.schema);
      parts_.committer.note_change();
      const uint64_t sealed = appender_.drafts_sealed();
      for (; next != live.end() && appender_.drafts_sealed() == sealed; ++next) {
        if (appender_.update(ids[*next], update_converter_.convert(*next), leaves)) changed.add(ids[*next]);
      }
      appender_.publish();
      const bool has_sealed = appender_.drafts_sealed() != sealed;
      lock.unlock();
      if (has_sealed) parts_.committer.wake();
    }
  }
  return changed.count();
}

}  // namespace replaydb
