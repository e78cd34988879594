#include "lmdb/plain_writer.h"

#include <fcntl.h>

#include "lmdb/audit.h"
#include "lmdb/transaction.h"
#include "support/with_directory.h"

namespace replaydb::test {

using PlainWriters = WithDirectory;

// The larger counts make a tree of three levels, and some of them leave one node over for a page of its own.
TEST_F(PlainWriters, WriteAFileThatLmdbCanGoOnWith) {
  for (const uint64_t count : {1, 2, 3, 407, 408, 409, 410, 411, 412, 1000}) {
    const File data(root / std::to_string(count), O_RDWR | O_CREAT);
    const auto value = [](uint64_t serial) {
      return Bytes(serial % 50 == 7 ? 9000 : 2000, static_cast<std::byte>(serial));
    };
    PlainWriter writer(data.path());
    for (uint64_t serial = count; serial-- > 0;) writer.put({Kind::state, serial}, value(serial));
    writer.finish();
    check_pages(LmdbReader(data));

    Transaction transaction(data.path());
    transaction.put({Kind::log, 1}, value(1));
    for (uint64_t serial = 1; serial < count; serial += 2) transaction.erase({Kind::state, serial});
    transaction.commit();
    const LmdbReader reader(data);
    check_pages(reader);
    for (uint64_t serial = 0; serial < count; ++serial)
      ASSERT_EQ(reader.find({Kind::state, serial}),
                serial % 2 == 0 ? std::optional(value(serial)) : std::nullopt);
  }
}

}  // namespace replaydb::test
