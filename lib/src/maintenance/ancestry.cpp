#include "maintenance/ancestry.h"

namespace replaydb {
namespace {

// The ancestry is limited because every commit writes it again. A copy that is older than all of the kept
// branches is taken for an unrelated store.
constexpr size_t kMaxBranches = 64;

uint64_t newest_held_serial(const LmdbReader& reader, const Root& root) {
  const SerialsByKind held = reader.all_holdings(root);
  uint64_t newest = 0;
  for (const Kind kind : kValueKinds) {
    reader.scan(kind, held[kind], [&](const LmdbValue& value) {
      newest = std::max(newest, value.key.serial);
      return true;
    });
  }
  return newest;
}

}  // namespace

Ancestry ancestry_of(const LmdbReader& reader, const Root& root) {
  Ancestry ancestry = root.ancestry;
  if (!root.untouched_copy) {
    ancestry.push_back({root.branch, root.next_serial});
  } else if (ancestry.empty()) {
    // The release that made this copy kept no ancestry, and the copy's own commits have taken serials.
    ancestry.push_back({0, newest_held_serial(reader, root) + 1});
  }
  if (ancestry.size() > kMaxBranches) ancestry.erase(ancestry.begin());
  return ancestry;
}

Ancestry ancestry_until(Ancestry ancestry, uint64_t serial) {
  const auto branch =
      std::ranges::find_if(ancestry, [&](const Branch& each) { return serial < each.end_serial; });
  if (branch == ancestry.end()) return ancestry;
  branch->end_serial = serial + 1;
  ancestry.erase(branch + 1, ancestry.end());
  return ancestry;
}

// The commits after the newest value have only deleted values, so ignoring those commits loses nothing.
bool descends_from(const Ancestry& ancestry, const LmdbReader& reader) {
  const Root root = reader.root();
  const Branch last = ancestry_until(ancestry_of(reader, root), newest_held_serial(reader, root)).back();
  return std::ranges::any_of(ancestry, [&](const Branch& branch) {
    return branch.id == last.id && branch.end_serial >= last.end_serial;
  });
}

bool has_had_metadata_of(const Root& root, const Ancestry& ancestry, const Root& other) {
  if (other.metadata_change_serial == 0) return true;
  if (root.metadata_change_serial < other.metadata_change_serial) return false;
  // A checkpoint's copy may have metadata from after the end of its ancestry.
  if (root.metadata_change_branch == other.metadata_change_branch) return true;
  return std::ranges::any_of(ancestry, [&](const Branch& branch) {
    return branch.id == other.metadata_change_branch && branch.end_serial > other.metadata_change_serial;
  });
}

}  // namespace replaydb
