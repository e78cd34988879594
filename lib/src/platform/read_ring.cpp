#include "platform/read_ring.h"

#include <liburing.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

namespace replaydb::platform {
namespace {

constexpr size_t kRingEntries = 256;
// Each ring takes one of the trainer's file descriptors.
constexpr int kMaxRings = 64;
std::atomic<int> open_rings = 0;
constexpr int kNoFile = -1;

// Registers a file with a ring for one call. Reads of a registered file skip its reference count, which the
// threads would contend for. The registration ends with the call, or an idle ring would keep a replaced file
// on the disk.
class RegisteredFile {
 public:
  RegisteredFile(io_uring& ring, int descriptor, size_t reads)
      : ring_(ring),
        descriptor_(descriptor),
        registered_(reads >= kFewestReads && io_uring_register_files_update(&ring, 0, &descriptor, 1) == 1) {}
  ~RegisteredFile() {
    int none = kNoFile;  // older liburing headers take a non-const pointer
    if (registered_) io_uring_register_files_update(&ring_, 0, &none, 1);
  }
  RegisteredFile(const RegisteredFile&) = delete;
  RegisteredFile& operator=(const RegisteredFile&) = delete;

  void prepare(io_uring_sqe* request, const RangeRead& read) const {
    io_uring_prep_read(request, registered_ ? 0 : descriptor_, read.out, read.size, read.offset);
    io_uring_sqe_set_flags(request, registered_ ? IOSQE_FIXED_FILE : 0);
  }

 private:
  // Fewer reads than this do not pay for the two system calls of a registration.
  static constexpr size_t kFewestReads = 24;

  io_uring& ring_;
  int descriptor_;
  bool registered_;
};

}  // namespace

std::unique_ptr<ReadRing> ReadRing::open() {
  auto ring = std::make_unique<io_uring>();
  if (open_rings >= kMaxRings || io_uring_queue_init(kRingEntries, ring.get(), 0) != 0) return nullptr;
  std::unique_ptr<ReadRing> opened(new ReadRing(std::move(ring)));
  io_uring_register_files(opened->ring_.get(), &kNoFile, 1);
  // IORING_FEAT_EXT_ARG came with Linux 5.11. Earlier rings do not read through the page cache well.
  return (opened->ring_->features & IORING_FEAT_EXT_ARG) != 0 ? std::move(opened) : nullptr;
}

bool ReadRing::suits(int descriptor) {
  char byte = 0;
  const iovec probe{&byte, 1};
  return preadv2(descriptor, &probe, 1, 0, RWF_NOWAIT) >= 0 || errno == EAGAIN;
}

ReadRing::ReadRing(std::unique_ptr<io_uring> ring) : ring_(std::move(ring)) { ++open_rings; }

ReadRing::~ReadRing() {
  io_uring_queue_exit(ring_.get());
  --open_rings;
}

ReadRing::Outcome ReadRing::read(int descriptor, std::span<RangeRead> reads) {
  Outcome outcome = Outcome::ready;
  const RegisteredFile file(*ring_, descriptor, reads.size());
  while (!reads.empty()) {
    const auto part = reads.first(std::min(reads.size(), kRingEntries));
    for (size_t i = 0; i < part.size(); ++i) {
      io_uring_sqe* request = io_uring_get_sqe(ring_.get());
      file.prepare(request, part[i]);
      request->user_data = i;
    }
    const auto submitted = static_cast<unsigned>(std::max(io_uring_submit(ring_.get()), 0));
    if (io_uring_cq_ready(ring_.get()) < submitted) outcome = Outcome::waited;
    collect(part, submitted);
    if (submitted < part.size()) return Outcome::broken;
    reads = reads.subspan(part.size());
  }
  return outcome;
}

// No error may end the wait, since the kernel is writing to the caller's memory.
void ReadRing::collect(std::span<RangeRead> reads, unsigned count) {
  while (count > 0) {
    io_uring_cqe* result = nullptr;
    if (io_uring_peek_cqe(ring_.get(), &result) != 0) {
      io_uring_wait_cqe_nr(ring_.get(), &result, count);
      continue;
    }
    reads[result->user_data].done = std::max(result->res, 0);
    io_uring_cqe_seen(ring_.get(), result);
    --count;
  }
}

}  // namespace replaydb::platform
