#include "support/converter.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

namespace replaydb::cli {
namespace {

constexpr const char* kConverterName = "replaydb-convert";

// pip puts the converter beside the command. In a self-contained wheel, the command is a launcher that only
// argv[0] names. An installation by CMake has no converter, and leaves the search to the PATH.
std::string find_converter(const std::string& program) {
  for (const std::string& command : {std::string("/proc/self/exe"), program}) {
    std::error_code error;
    const auto beside = std::filesystem::canonical(command, error).replace_filename(kConverterName);
    if (!error && command.find('/') != std::string::npos && std::filesystem::exists(beside, error))
      return beside;
  }
  return kConverterName;
}

}  // namespace

bool is_converter_command(const std::string& word) { return word == "import" || word == "video"; }

void run_converter(const std::string& program, std::vector<std::string> words) {
  std::string converter = find_converter(program);
  std::vector<char*> arguments = {converter.data()};
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(converter.c_str(), arguments.data());
  const int failure = errno;
  const std::string cause = converter == kConverterName
                                ? "is neither beside this command nor on the PATH"
                                : "cannot be run: " + std::generic_category().message(failure);
  throw std::runtime_error(
      fmt::format("'{}' needs {}, which {}; install the Python package: in replaydb's source folder, run pip "
                  "install '.[convert]'",
                  words.front(), converter, cause));
}

}  // namespace replaydb::cli
