#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>

#include "shared/mapping.h"
#include "support/with_directory.h"

namespace replaydb::test {

class SigbusGuards : public WithDirectory {
 protected:
  static constexpr size_t kBytes = 256 * kKiB;

  SigbusGuards() { file.write(0, Bytes(kBytes, std::byte{7})); }

  [[nodiscard]] std::unique_ptr<const Mapping> map() const {
    return Mapping::try_map(file, 100, kBytes - 100);
  }

  // The program has a mapping of its own, beside a guarded one.
  void fault_elsewhere() const {
    const auto guarded = map();
    const void* own = mmap(nullptr, kBytes, PROT_READ, MAP_SHARED, file.fd(), 0);
    file.truncate(0);
    std::ignore = char{*static_cast<const volatile char*>(own)};
  }

  const File file{path, O_RDWR | O_CREAT};
};

TEST_F(SigbusGuards, ACopyFromATruncatedFileFails) {
  const auto mapping = map();
  const auto untouched = Mapping::try_map(file, 0, 10);
  Bytes out(8);
  EXPECT_TRUE(mapping->copy(kBytes - 108, out));
  EXPECT_EQ(out, Bytes(8, std::byte{7}));
  file.truncate(kBytes / 2);
  EXPECT_FALSE(mapping->populate(0, kBytes - 100));
  EXPECT_FALSE(mapping->copy(0, out));
  EXPECT_TRUE(untouched->copy(0, out));
  EXPECT_TRUE(map()->copy(0, out));
}

TEST_F(SigbusGuards, AnotherFaultStillEndsTheProcess) {
  EXPECT_EXIT((signal(SIGBUS, SIG_DFL), fault_elsewhere()), testing::KilledBySignal(SIGBUS), "");
}

TEST_F(SigbusGuards, AnotherFaultReachesTheProgramsHandler) {
  EXPECT_EXIT((signal(SIGBUS, [](int) { _exit(42); }), fault_elsewhere()), testing::ExitedWithCode(42), "");
}

TEST_F(SigbusGuards, AHandlerThatOnlyReturnsDoesNotHangTheProcess) {
  EXPECT_EXIT((signal(SIGBUS, [](int) {}), fault_elsewhere()), testing::KilledBySignal(SIGBUS), "");
}

}  // namespace replaydb::test
