#include "sampling/filter.h"

#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

constexpr std::array<std::string_view, 7> kOperators = {"==", "!=", "<", "<=", ">", ">=", "in"};

// For `in`, the operands are sorted.
bool holds(Operator test, const auto& value, const auto& operands) {
  if (test == Operator::in) {
    const auto found = std::lower_bound(operands.begin(), operands.end(), value);
    return found != operands.end() && *found == value;
  }
  const std::partial_ordering order = value <=> operands[0];
  const std::array results = {std::is_eq(order),   !std::is_eq(order), std::is_lt(order),
                              std::is_lteq(order), std::is_gt(order),  std::is_gteq(order)};
  return results[static_cast<size_t>(test)];
}

// Rounds a number as the column would, so that a float32 field equals the 0.1 that it was given.
long double as_stored(const ColumnSpec& column, long double number) {
  if (!is_float(column.stored_dtype)) return number;
  auto rounded = static_cast<double>(number);
  for (const DType dtype : {column.dtype(), column.stored_dtype}) {
    std::array<std::byte, sizeof(double)> item{};
    if (cast_items(DType::float64, bytes_of(rounded).data(), dtype, item.data(), 1) == 0) return number;
    rounded = read_number(dtype, item.data());
  }
  return rounded;
}

}  // namespace

Operator parse_operator(std::string_view text) {
  const auto* found = std::ranges::find(kOperators, text);
  require(found != kOperators.end(), "{} is no operator; use ==, !=, <, <=, >, >= or in", quote(text));
  return static_cast<Operator>(found - kOperators.begin());
}

Filter::Filter(std::span<const Clause> clauses, SchemaRef schema, Names names) : schema_(std::move(schema)) {
  for (const Clause& clause : clauses) {
    require(clause.test == Operator::in || (clause.test < Operator::in && clause.operands.size() == 1),
            "the test of field {} takes one value; use in for several", quote(clause.field));
    try {
      const std::vector<size_t> found = schema_->select(std::vector{clause.field});
      if (!schema_->complete()) {
        passes_none_ = true;
        continue;
      }
      const ColumnSpec& column = schema_->columns[found[0]];
      if (column.name() != clause.field && plain_name(column.name()) != clause.field)
        fail<SchemaError>("field {} is a dict; name one of its fields, such as {}", quote(clause.field),
                          quote(column.name()));
      tests_.push_back(bind(clause, column));
      if (!reads(column.index))
        columns_.insert(std::ranges::lower_bound(columns_, column.index), column.index);
    } catch (const SchemaError&) {
      if (names == Names::must_exist) throw;
      passes_none_ = true;
    }
  }
}

Filter::Test Filter::bind(const Clause& clause, const ColumnSpec& column) {
  const bool text = is_text(column.field);
  if (!text && (column.variable() || column.items != 1 || is_complex(column.dtype()))) {
    fail<SchemaError>(
        "field {} is {} {}, but a test needs one real number or a text; add_field() can hold one to test",
        quote(clause.field), dtype_name(column.dtype()), format_shape(*column.field.shape));
  }
  Test test{column.index, clause.test};
  for (const Clause::Operand& operand : clause.operands) {
    if (std::holds_alternative<std::string>(operand) != text) {
      fail<SchemaError>("field {} holds {}, so compare it with {}", quote(clause.field),
                        dtype_name(column.dtype()), text ? "a text, not a number" : "a number, not a text");
    }
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_arithmetic_v<T>) {
            const bool can_be_sorted = !std::isnan(static_cast<double>(value));
            if (can_be_sorted || clause.test != Operator::in)
              test.numbers.push_back(as_stored(column, value));
          } else {
            test.texts.push_back(value);
          }
        },
        operand);
  }
  std::ranges::sort(test.numbers);
  std::ranges::sort(test.texts);
  return test;
}

bool Filter::passes(const Test& test, const Column& batch_column, size_t step) {
  if (batch_column.present && !batch_column.present.as<bool>()[step]) return false;
  if (batch_column.values.dtype == DType::text) return holds(test.test, batch_column.text(step), test.texts);
  return visit_scalar(batch_column.values.dtype, [&]<class T>(T) {
    using Exact = std::conditional_t<std::is_integral_v<T>, T, double>;
    return holds(test.test,
                 static_cast<long double>(
                     static_cast<Exact>(load<T>(batch_column.values.data.get() + step * sizeof(T)))),
                 test.numbers);
  });
}

void Filter::apply(Gatherer& gatherer, std::vector<int64_t>& seqs) const {
  if (passes_none_) seqs.clear();
  if (tests_.empty() || seqs.empty()) return;
  std::vector<Column> batch_columns;
  try {
    batch_columns = gatherer.gather({seqs}, {std::ssize(seqs)}, columns_,
                                    {.most_variable_bytes = seqs.size() > 1 ? 2 * kMiB : SIZE_MAX});
  } catch (const ValuesTooLong&) {
    std::vector<int64_t> later(seqs.begin() + std::ssize(seqs) / 2, seqs.end());
    seqs.resize(seqs.size() / 2);
    apply(gatherer, seqs);
    apply(gatherer, later);
    seqs.insert(seqs.end(), later.begin(), later.end());
    return;
  }
  size_t kept = 0;
  for (size_t step = 0; step < seqs.size(); ++step) {
    const auto is_passed = [&](const Test& test) {
      return passes(test, batch_columns[std::ranges::lower_bound(columns_, test.column) - columns_.begin()],
                    step);
    };
    if (std::ranges::all_of(tests_, is_passed)) seqs[kept++] = seqs[step];
  }
  seqs.resize(kept);
}

}  // namespace replaydb
