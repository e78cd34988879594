#pragma once

#include <stdexcept>

namespace replaydb {

// The base of all errors, except that a bad argument is a std::invalid_argument and a position past the end
// a std::out_of_range.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// No such store, checkpoint or id.
struct NotFoundError : Error {
  using Error::Error;
};

// Mode::create found a store.
struct ExistsError : Error {
  using Error::Error;
};

// A step or a setting differs from what the store holds.
struct SchemaError : Error {
  using Error::Error;
};

// Nothing can be sampled.
struct EmptyError : Error {
  using Error::Error;
};

// Another process is in the way.
struct BusyError : Error {
  using Error::Error;
};

struct ReadOnlyError : Error {
  using Error::Error;
};

// Stored bytes are damaged.
struct CorruptError : Error {
  using Error::Error;
};

// The path holds something else, or a store of a newer format.
struct FormatError : Error {
  using Error::Error;
};

// Store::wait or the limiter ran out of time.
struct TimeoutError : Error {
  using Error::Error;
};

// The operating system refused a read, a write or a lock.
struct IoError : Error {
  using Error::Error;
};

struct DiskFullError : IoError {
  using IoError::IoError;
};

}  // namespace replaydb
