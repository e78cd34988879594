// This is libFuzzer's entry point. An input's first byte picks the target, and the target gets the other
// bytes. REPLAYDB_FUZZ=journal,drops fuzzes only the targets that it names. An input must be run again with
// the same names.
#include "fuzz/targets.h"

namespace replaydb::fuzz {
namespace {

// A record with many mutations is nearly always refused at once, so longer inputs would waste the time.
constexpr size_t kMaxMutatorBytes = 64;

struct PreparedTarget {
  Target target;
  Target::Run run;
};

// If a valid record were refused, no mutation of it would get far either. The first byte picks among a
// target's examples.
PreparedTarget prepare(const Target& target) {
  const Target::Run run = target.prepare();
  for (uint8_t example = 0; target.mutates_a_record && example < 8; ++example)
    require(run(Bytes(target.least_bytes, std::byte{example})), "{} refuses its example {}", target.name,
            example);
  return {target, run};
}

std::vector<PreparedTarget> prepare_targets() {
  const char* names = std::getenv("REPLAYDB_FUZZ");
  std::vector<PreparedTarget> prepared;
  for (const Target& target : all_targets()) {
    if (names == nullptr || fmt::format(",{},", names).find("," + target.name + ",") != std::string::npos)
      prepared.push_back(prepare(target));
  }
  require(!prepared.empty(), "REPLAYDB_FUZZ names no target; tests/unit/fuzz/targets.h lists them");
  return prepared;
}

void run_input(ByteSpan input) {
  static const std::vector<PreparedTarget> prepared = prepare_targets();
  if (input.empty()) return;
  const auto& [target, run] = prepared[load<uint8_t>(input.data()) % prepared.size()];
  const Bytes rest(input.begin() + 1, input.end());
  if (rest.size() >= target.least_bytes && (!target.mutates_a_record || rest.size() <= kMaxMutatorBytes))
    run(rest);
}

}  // namespace
}  // namespace replaydb::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  replaydb::fuzz::run_input(std::as_bytes(std::span(data, size)));
  return 0;
}
