#include "sampling/filter.h"

#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

constexpr std::array<std::string_view, 7> kOperators = {"==", "!=", "<", "<=", ">", ">=", "in"};

// Clears the flag of each step whose value fails the test. For `in`, the operands are sorted.
void test_values(Operator test, const auto& value_of, const auto& operands, std::span<uint8_t> passed) {
  const auto keep = [&](const auto& holds) {
    for (size_t step = 0; step < passed.size(); ++step) passed[step] &= holds(value_of(step)) ? 1 : 0;
  };
  if (test == Operator::in) {
    return keep([&](const auto& value) {
      const auto found = std::lower_bound(operands.begin(), operands.end(), value);
      return found != operands.end() && *found == value;
    });
  }
  const auto& operand = operands[0];
  const bool if_less = test == Operator::less || test == Operator::less_equal;
  const bool if_greater = test == Operator::greater || test == Operator::greater_equal;
  const bool if_equal =
      test == Operator::equal || test == Operator::less_equal || test == Operator::greater_equal;
  if (test == Operator::not_equal) return keep([&](const auto& value) { return value != operand; });
  // Whether a step passes is random, so there is no branch.
  keep([&](const auto& value) {
    return ((if_less & (value < operand)) | (if_greater & (value > operand)) |
            (if_equal & (value == operand))) != 0;
  });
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

void Filter::run(const Test& test, const Column& batch_column, std::span<uint8_t> passed) {
  if (batch_column.present)
    std::ranges::transform(passed, batch_column.present.as<bool>(), passed.begin(), std::logical_and());
  if (batch_column.values.dtype == DType::text)
    return test_values(test.test, [&](size_t step) { return batch_column.text(step); }, test.texts, passed);
  visit_scalar(batch_column.values.dtype, [&]<class T>(T) {
    // Only a long double holds all 64-bit integers, but it is slow.
    using Exact = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 8, long double, double>;
    const std::byte* items = batch_column.values.data.get();
    const auto value_of = [items](size_t step) {
      return static_cast<Exact>(load<T>(items + step * sizeof(T)));
    };
    test.test == Operator::in
        ? test_values(test.test, value_of, test.numbers, passed)
        : test_values(test.test, value_of, std::array{static_cast<Exact>(test.numbers[0])}, passed);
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
  std::vector<uint8_t> passed(seqs.size(), 1);
  for (const Test& test : tests_)
    run(test, batch_columns[std::ranges::lower_bound(columns_, test.column) - columns_.begin()], passed);
  size_t kept = 0;
  for (size_t step = 0; step < seqs.size(); ++step) {
    seqs[kept] = seqs[step];
    kept += passed[step];
  }
  seqs.resize(kept);
}

}  // namespace replaydb
