#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace replaydb::test {

// This fixture makes a temporary directory, `root`. A test can create its store at `path`, which lies in
// `root`.
class WithDirectory : public testing::Test {
 protected:
  WithDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "replaydb-test-XXXXXX";
    root = mkdtemp(name.data());
    path = root / "store";
  }
  ~WithDirectory() override { std::filesystem::remove_all(root); }

  std::filesystem::path root;
  std::filesystem::path path;
};

}  // namespace replaydb::test
