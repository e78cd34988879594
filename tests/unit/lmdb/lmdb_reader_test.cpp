#include "lmdb/lmdb_reader.h"

#include <fcntl.h>

#include <map>

#include "lmdb/audit.h"
#include "lmdb/transaction.h"
#include "support/random_bytes.h"
#include "support/with_directory.h"

namespace replaydb::test {

using LmdbReaders = WithDirectory;

TEST_F(LmdbReaders, ReadWhatLmdbWrote) {
  Random random(3);
  std::map<RecordKey, Bytes> model;
  for (int round = 0; round < 12; ++round) {
    Transaction transaction(path);
    for (int i = 0; i < 300; ++i) {
      const RecordKey key{Kind::log, random.below(2000)};
      if (model.erase(key) > 0) {
        transaction.erase(key);
      } else {
        transaction.put(
            key, model[key] = random_bytes(random, 1 + random.below(random.below(8) == 0 ? 6000 : 600)));
      }
    }
    transaction.commit();
    const File file(path, O_RDONLY);
    const LmdbReader reader(file);
    check_pages(reader);
    const uint64_t begin = random.below(1000);
    std::map<RecordKey, Bytes> found;
    reader.scan(Kind::log, SerialSet::between(begin, begin + 700), [&](const LmdbValue& value) {
      found[value.key] = reader.read(value);
      return true;
    });
    ASSERT_TRUE(found == decltype(model)(model.lower_bound({Kind::log, begin}),
                                         model.lower_bound({Kind::log, begin + 700})));
  }
}

}  // namespace replaydb::test
