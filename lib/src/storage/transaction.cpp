#include "storage/transaction.h"

#include <lmdb.h>
#include <sys/resource.h>

#include <cerrno>

#include "storage/writeback.h"

static_assert(MDB_VERSION_MAJOR == 0 && MDB_VERSION_MINOR == 9, "LMDB 1.0 has another file format");

namespace replaydb {
namespace {

constexpr uint64_t kMapHeadroom = 256 * kMiB;

// LMDB reports a short write as EIO.
bool out_of_room(const Path& file, uint64_t wanted) {
  std::error_code error;
  const auto space = std::filesystem::space(file, error);
  if (!error && space.available < wanted) return true;
  rlimit limit{};
  const uint64_t size = std::filesystem::file_size(file, error);
  return !error && getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size + wanted;
}

// LMDB aborts if this returns.
[[noreturn]] void throw_assertion(MDB_env* /*environment*/, const char* message) {
  fail<CorruptError>("data.mdb is damaged: {}", message);
}

}  // namespace

std::string lmdb_version() {
  int major = 0;
  int minor = 0;
  int patch = 0;
  mdb_version(&major, &minor, &patch);
  if (major != 0 || minor != 9)
    fail<FormatError>("LMDB {}.{} is loaded, but stores need LMDB 0.9", major, minor);
  return fmt::format("{}.{}.{}", major, minor, patch);
}

Transaction::Transaction(Path file)
    : path_(std::move(file)), environment_(nullptr, mdb_env_close), transaction_(nullptr, mdb_txn_abort) {
  static const std::string checked_version = lmdb_version();
  MDB_env* environment = nullptr;
  check(mdb_env_create(&environment));
  environment_.reset(environment);
  check(mdb_env_set_assert(environment, throw_assertion));
  std::error_code absent;
  const uint64_t size = std::filesystem::file_size(path_, absent);
  check(mdb_env_set_mapsize(environment, round_up((absent ? 0 : size) + kMapHeadroom, kMiB)));
  check(mdb_env_open(environment, path_.c_str(), MDB_NOSUBDIR | MDB_NOLOCK | MDB_NORDAHEAD, 0666));
  MDB_txn* transaction = nullptr;
  check(mdb_txn_begin(environment, nullptr, 0, &transaction));
  transaction_.reset(transaction);
  check(mdb_dbi_open(transaction, nullptr, 0, &table_));
}

void Transaction::put(Key key, std::span<const ByteSpan> pieces) {
  Key::Encoded encoded = key.encode();
  MDB_val name{encoded.size(), encoded.data()};
  MDB_val data{total_size(pieces), nullptr};
  bytes_ += data.mv_size;
  check(mdb_put(transaction_.get(), table_, &name, &data, MDB_RESERVE));
  join_bytes(static_cast<std::byte*>(data.mv_data), pieces);
}

void Transaction::erase(Key key) {
  Key::Encoded encoded = key.encode();
  MDB_val name{encoded.size(), encoded.data()};
  check(mdb_del(transaction_.get(), table_, &name, nullptr));
}

void Transaction::commit() {
  std::optional<Writeback> writeback;
  if (bytes_ >= kTransactionBytes) writeback.emplace(path_);
  check(mdb_txn_commit(transaction_.release()));
}

void Transaction::check(int code) const {
  if (code == 0) return;
  if (code == EIO && out_of_room(path_, bytes_ + 256 * kKiB)) code = ENOSPC;
  if (code > 0) fail_system(code, "write", path_);
  fail<CorruptError>("cannot write {}: {}; run `replaydb verify`", quote(path_.native()), mdb_strerror(code));
}

}  // namespace replaydb
