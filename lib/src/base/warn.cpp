#include "base/warn.h"

#include <atomic>
#include <cstdio>

namespace replaydb {
namespace {

std::atomic<void (*)(const std::string&)> warning_handler = warn_on_stderr;

}  // namespace

void warn(const std::string& text) { warning_handler.load()(text); }
void set_warning_handler(void (*handler)(const std::string&)) { warning_handler = handler; }
void warn_on_stderr(const std::string& text) { std::fprintf(stderr, "replaydb: %s\n", text.c_str()); }

}  // namespace replaydb
