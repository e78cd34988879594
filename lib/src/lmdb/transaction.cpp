#include "lmdb/transaction.h"

#include <fcntl.h>
#include <lmdb.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>

#include "format/segment_format.h"
#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "lmdb/free_list.h"
#include "lmdb/writeback.h"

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

// When LMDB cannot sync a meta page, it takes back only the transaction's number. The page then looks like a
// later commit with a damaged number, so this class restores the rest of the page too.
class MetaPageUndo {
 public:
  MetaPageUndo(int descriptor, uint64_t offset)
      : descriptor_(descriptor), offset_(static_cast<off_t>(offset)), before_(read()) {}

  void finish() const {
    const auto now = read();
    if (!before_ || !now || now->transaction != before_->transaction) return;
    if (!std::ranges::equal(bytes_of(*now), bytes_of(*before_)))
      std::ignore = pwrite(descriptor_, &*before_, sizeof *before_, offset_);
  }

 private:
  [[nodiscard]] std::optional<lmdb::Meta> read() const {
    lmdb::Meta meta{};
    return pread(descriptor_, &meta, sizeof meta, offset_) == sizeof meta ? std::optional(meta)
                                                                          : std::nullopt;
  }

  int descriptor_;
  off_t offset_;
  std::optional<lmdb::Meta> before_;
};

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

void discard_free_pages(const Path& file) {
  const File data(file, O_RDWR);
  const LmdbReader reader(data);
  check_pages(reader);  // a page that is wrongly listed as free may hold steps
  const lmdb::Meta& meta = reader.metas().newest;
  uint64_t first = 0;
  uint64_t count = 0;
  const auto discard_run = [&] {
    data.discard(first * meta.page_bytes(), std::exchange(count, 0) * meta.page_bytes());
  };
  const auto extend_run = [&](uint64_t page) {
    if (count > 0 && page + 1 != first) discard_run();
    first = page;
    ++count;
  };
  lmdb::each_free_page(data, meta, extend_run, meta.transaction);
  if (count > 0) discard_run();
  if (!discard_failed_commits(file)) data.sync();
}

bool discard_failed_commits(const Path& file) {
  const File data(file, O_RDWR);
  const lmdb::Meta meta = lmdb::read_metas(data).newest;
  const uint64_t end = (meta.last_page + 1) * meta.page_bytes();
  if (data.size() <= end) return false;
  data.discard(end, data.size() - end);
  data.sync();
  return true;
}

Transaction::Transaction(Path file, FreeListCheck* free_list)
    : path_(std::move(file)),
      free_list_(free_list),
      environment_(nullptr, mdb_env_close),
      transaction_(nullptr, mdb_txn_abort) {
  refuse_linked_data_file(path_);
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
  MDB_stat tree{};
  check(mdb_env_stat(environment, &tree));
  page_bytes_ = tree.ms_psize;
  find_map();
}

// LMDB does not say where its map is. Until the first change, the key that a cursor returns points into the
// map, at a page that starts with its own number.
void Transaction::find_map() {
  MDB_envinfo file{};
  MDB_cursor* cursor = nullptr;
  check(mdb_env_info(environment_.get(), &file));
  check(mdb_cursor_open(transaction_.get(), table_, &cursor));
  RecordKey::Encoded root = RecordKey{}.encode();
  MDB_val name{root.size(), root.data()};
  const bool found = mdb_cursor_get(cursor, &name, nullptr, MDB_SET_KEY) == 0;
  mdb_cursor_close(cursor);
  if (!found || std::cmp_greater(page_bytes_, sysconf(_SC_PAGESIZE))) return;
  auto* page = static_cast<std::byte*>(name.mv_data);
  page -= reinterpret_cast<uintptr_t>(page) % page_bytes_;
  const auto number = load<uint64_t>(page);
  if (number > file.me_last_pgno) return;
  std::byte* first = page - number * page_bytes_;
  if (load<uint64_t>(first) == 0 && load<uint32_t>(first + 16) == lmdb::kMagic)
    map_ = {first, file.me_mapsize};
}

// The pages that LMDB has read stay resident until they are released, and one fault can map in megabytes.
void Transaction::release_map() const {
  if (!map_.empty()) platform::release_pages(map_.data(), map_.size());
}

void Transaction::put(RecordKey key, std::span<const ByteSpan> pieces) {
  RecordKey::Encoded encoded = key.encode();
  MDB_val name{encoded.size(), encoded.data()};
  const size_t size = total_size(pieces);
  MDB_val data{std::max(size, least_value_bytes(key, page_bytes_)), nullptr};
  bytes_ += data.mv_size;
  if (free_list_ != nullptr) free_list_->before_put(data.mv_size);
  check(mdb_put(transaction_.get(), table_, &name, &data, MDB_RESERVE));
  join_bytes(static_cast<std::byte*>(data.mv_data), pieces);
  std::memset(static_cast<std::byte*>(data.mv_data) + size, 0, data.mv_size - size);
}

void Transaction::erase(RecordKey key) {
  RecordKey::Encoded encoded = key.encode();
  MDB_val name{encoded.size(), encoded.data()};
  if (free_list_ != nullptr) {
    MDB_val value{};
    check(mdb_get(transaction_.get(), table_, &name, &value));
    free_list_->before_erase(value.mv_size);
  }
  check(mdb_del(transaction_.get(), table_, &name, nullptr));
  release_map();
}

uint64_t Transaction::number() const { return mdb_txn_id(transaction_.get()); }

void Transaction::commit() {
  release_map();
  std::optional<Writeback> writeback;
  if (bytes_ >= kTransactionBytes) writeback.emplace(path_);
  int descriptor = -1;
  check(mdb_env_get_fd(environment_.get(), &descriptor));
  const MetaPageUndo undo(descriptor, number() % lmdb::kMetaPages * page_bytes_);
  const int code = mdb_txn_commit(transaction_.release());
  if (code != 0) undo.finish();
  check(code);
  if (free_list_ != nullptr) free_list_->after_commit();
}

void Transaction::check(int code) const {
  if (code == 0) return;
  if (code == EIO && out_of_room(path_, bytes_ + 256 * kKiB)) code = ENOSPC;
  if (code > 0) fail_system(code, "write", path_);
  fail<CorruptError>("cannot write {}: {}; see `replaydb verify --repair`", quote(path_.native()),
                     mdb_strerror(code));
}

}  // namespace replaydb
