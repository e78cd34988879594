#pragma once

#include <fcntl.h>

#include <cstdlib>

#include "fuzz/example_store.h"
#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "lmdb/transaction.h"
#include "maintenance/values.h"
#include "repair/salvage.h"
#include "replaydb/replaydb.h"

// This target fuzzes the reader of LMDB's pages. Random bytes would never get past a meta page, so
// the input is a list of changes to a real store.
namespace replaydb::fuzz {

inline Bytes small_store_file() {
  const ScratchStore scratch;
  const Path& path = scratch.path();
  const Store store = Store::open(path, {.capacity = 30, .priority_alpha = 1});
  for (int64_t t = 0; t < 60; ++t) {
    store.add({Value::scalar("t", t)});
    store.flush();
    if (t % 20 == 0) store.checkpoint(std::to_string(t), Bytes(t == 20 ? 2100 : 1500));
  }
  store.close();
  const File data(path / kDataFile, O_RDONLY);
  return data.read(0, data.size());
}

// LMDB must be able to write to any file that passes the audit, and the file must then pass it again.
inline void commit_beside(const File& data, const Root& root) {
  Transaction transaction(data.path());
  transaction.put({Kind::state, root.next_serial}, Bytes(5000));
  transaction.put({}, encode_record(root));
  transaction.commit();
  check_pages(LmdbReader(data));
}

inline void read_fuzzed_pages(ByteSpan changes) {
  static const Bytes original = small_store_file();
  const ScratchStore scratch;
  const File data(scratch.path() / kDataFile, O_RDWR | O_CREAT);
  Bytes bytes = original;
  for (; changes.size() >= 4; changes = changes.subspan(4)) {
    const size_t page = load<uint8_t>(changes.data()) % (bytes.size() / kPageBytes);
    bytes[page * kPageBytes + load<uint16_t>(&changes[1]) % kPageBytes] = changes[3];
  }
  if (changes.size() == 3) bytes.resize(load<uint16_t>(changes.data()) * bytes.size() >> 16);
  data.write(0, bytes);

  const auto root = unless_damaged([&] {
    const LmdbReader reader(data);
    const Root found = newest_root(reader);
    for (const LmdbValue& value : list_values(reader, reader.all_holdings(found)))
      read_checked(data, value.key);
    check_before_writing(reader);
    return found;
  });
  if (!root) {
    if (changes.size() >= 2) salvage(data);  // Salvaging is slow, so only some inputs try it.
  } else if (!unless_damaged([&] { return commit_beside(data, *root), true; })) {
    std::abort();
  }
}

}  // namespace replaydb::fuzz
