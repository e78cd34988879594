#pragma once

#include <string>
#include <vector>

// The commands that `replaydb` leaves to the Python program `replaydb-convert`.
namespace replaydb::cli {

bool is_converter_command(const std::string& word);
// Replaces this process by the converter, which therefore gets its signals and sets its exit code.
// `program` is this process's argv[0].
[[noreturn]] void run_converter(const std::string& program, std::vector<std::string> words);

}  // namespace replaydb::cli
