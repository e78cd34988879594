#pragma once

#include <string>

// Warnings for the user. They go to stderr, unless a host such as Python has installed a handler. Any thread
// may call these functions.
namespace replaydb {

// The handler may throw, or take the host's own lock, so never call this with a handle's state locked.
void warn(const std::string& text);
void set_warning_handler(void (*handler)(const std::string& text));

// Bypasses the handler. Use it where no handler can run and nobody can catch an error, such as at exit.
void warn_on_stderr(const std::string& text);

}  // namespace replaydb
