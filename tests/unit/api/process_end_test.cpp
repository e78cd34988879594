// These tests check what the end of a C++ program does to its buffered steps.
#include <sys/resource.h>

#include <csignal>

#include "support/stacked_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

class ProcessEndDeathTest : public WithDirectory {
 protected:
  [[nodiscard]] Store open_with_steps() const {
    Store store = Store::open(path, {.capacity = 1000, .commit_interval = 3600});
    for (int64_t t = 0; t < 100; ++t) add_step(store, t);
    return store;
  }

  void terminate_with_steps() const {
    const Store store = open_with_steps();
    kill(getpid(), SIGTERM);
    std::exit(0);
  }

  void exit_on_a_full_disk(int status) const {
    const Store store = open_with_steps();
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::exit(status);
  }
};

TEST_F(ProcessEndDeathTest, SigtermCommitsAndThenEndsTheProgram) {
  EXPECT_EXIT(terminate_with_steps(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_EQ(Store::open(path).size(), 100U);
}

TEST_F(ProcessEndDeathTest, LostStepsMakeTheExitStatusFail) {
  EXPECT_EXIT(exit_on_a_full_disk(0), testing::ExitedWithCode(1), "100 unflushed steps");
  EXPECT_EXIT(exit_on_a_full_disk(3), testing::ExitedWithCode(3), "100 unflushed steps");
}

}  // namespace replaydb::test
