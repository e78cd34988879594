#pragma once

#include "gather/gatherer.h"
#include "replaydb/store.h"

namespace replaydb {

// The `where` clauses of a View, bound to one schema. Immutable, so any thread may use it.
class Filter {
 public:
  enum class Names { must_exist, may_be_missing };  // a late field may be missing after a restore

  // Throws, naming the clause, if a clause does not suit its field.
  Filter(std::span<const Clause> clauses, SchemaRef schema, Names names);

  [[nodiscard]] const SchemaRef& schema() const { return schema_; }
  [[nodiscard]] bool reads(size_t column) const { return std::ranges::binary_search(columns_, column); }
  static constexpr uint64_t kStepsPerRead = 16384;
  // Removes from `seqs` the steps that fail a clause. Only long texts take more than one read.
  void apply(Gatherer& gatherer, std::vector<int64_t>& seqs) const;

 private:
  struct Test {
    size_t column;
    Operator test;
    std::vector<long double> numbers{};  // a long double holds every 64-bit integer exactly
    std::vector<std::string> texts{};
  };

  [[nodiscard]] static Test bind(const Clause& clause, const ColumnSpec& column);
  static void run(const Test& test, const Column& batch_column, std::span<uint8_t> passed);

  SchemaRef schema_;
  std::vector<Test> tests_;
  std::vector<size_t> columns_;  // ascending
  bool passes_none_ = false;
};

}  // namespace replaydb
