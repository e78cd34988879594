#if defined(__AVX2__)
#include "kernels/block_avx2.h"
#elif defined(REPLAYDB_NEON)
#include "kernels/block_neon.h"
#else
#include "kernels/block_portable.h"
#endif

namespace replaydb::REPLAYDB_VARIANT {
namespace {

// Which terms a predictor has, as masks, so that only the gradient needs a branch.
struct alignas(32) Terms {
  std::byte key[kBlockBytes];
  std::byte key_alone[kBlockBytes];
  std::byte key_above[kBlockBytes];
};

struct TermsTable {
  Terms of[4]{};

  constexpr TermsTable() {
    for (size_t i = 0; i < kBlockBytes; ++i) {
      of[kKey].key[i] = of[kKey].key_alone[i] = of[kKeyAndChangeAbove].key[i] =
          of[kKeyAndChangeAbove].key_above[i] = std::byte{255};
    }
  }
};
constexpr TermsTable kTerms;

template <bool kKeyed>
std::byte* encode_blocks(const Prediction how, const std::byte* plane, std::byte* controls, std::byte* bits,
                         const std::byte* limit) {
  for (size_t block = 0; block < how.blocks; ++block) {
    if (limit - bits < static_cast<ptrdiff_t>(kBlockBytes)) return nullptr;
    const std::byte* here = plane + block * kBlockBytes;
    const std::byte* above = here - how.row_bytes;
    Block residuals[kKeyed ? 4 : 2];
    residuals[kAbove] = load_block(here) - load_block(above);
    residuals[kGradient] = residuals[kAbove] - (load_block(here - 1) - load_block(above - 1));
    if constexpr (kKeyed) {
      const std::byte* key = how.key + block * kBlockBytes;
      residuals[kKey] = load_block(here) - load_block(key);
      residuals[kKeyAndChangeAbove] = residuals[kKey] - (load_block(above) - load_block(key - how.row_bytes));
    }
    const unsigned control = cheapest(residuals);
    controls[block] = static_cast<std::byte>(control);
    pack(residuals[control >> kPredictorShift], control % kWidthPairs, bits);
    bits += kPackings.bytes[control % kWidthPairs];
  }
  return bits;
}

// Both decoders find each byte's change from the byte above. The gradient predictor makes those changes a
// running sum, which goes on from the block before.
Block changes_by_gradient(Block residuals, Block changes_before) {
  return residuals + sums_before(residuals) + repeat_last(changes_before);
}

// A branch around the running sum would often be mispredicted, so the blocks that need it are listed, and get
// a loop of their own. A run is added to the rows above while the next run is unpacked, since each addition
// may have to wait for the one before.
const std::byte* decode_alone(const Prediction how, const std::byte* controls, const std::byte* bits,
                              const std::byte* end, std::byte* plane, const std::byte* written_soon) {
  constexpr size_t kRun = 64;
  Block changes[kRun + 1];  // NOLINT: set before they are read. The first is from the run before.
  uint32_t gradients[kRun];
  changes[kRun] = Block{};
  const auto add_to_above = [&](size_t block) {
    std::byte* here = plane + block * kBlockBytes;
    store_block(here, load_block(here - how.row_bytes) + changes[block % kRun + 1]);
  };
  for (size_t first = 0; first < how.blocks; first += kRun) {
    const size_t count = how.blocks - first < kRun ? how.blocks - first : kRun;
    size_t listed = 0;
    changes[0] = changes[kRun];
    for (size_t i = 0; i < count; ++i) {
      const auto control = static_cast<unsigned>(controls[first + i]);
      const unsigned pair = control % kWidthPairs;
      if (kPackings.bytes[pair] > end - bits) return nullptr;
      __builtin_prefetch(written_soon + (first + i) * kBlockBytes, 1, 2);
      if (first > 0) add_to_above(first + i - kRun);
      changes[i + 1] = unpack(bits, pair);
      bits += kPackings.bytes[pair];
      gradients[listed] = i;
      listed += control >> kPredictorShift == kGradient ? 1 : 0;
    }
    for (size_t i = 0; i < listed; ++i) {
      Block* block = &changes[gradients[i]];
      block[1] = changes_by_gradient(block[1], block[0]);
    }
  }
  for (size_t block = how.blocks > kRun ? how.blocks - kRun : 0; block < how.blocks; ++block)
    add_to_above(block);
  return bits;
}

// Here a change may depend on the row above, so the blocks are decoded in order.
const std::byte* decode_with_key(const Prediction how, const std::byte* controls, const std::byte* bits,
                                 const std::byte* end, std::byte* plane, const std::byte* written_soon) {
  Block change{};
  for (size_t block = 0; block < how.blocks; ++block) {
    const size_t at = block * kBlockBytes;
    const auto control = static_cast<unsigned>(controls[block]);
    const unsigned pair = control % kWidthPairs;
    if (kPackings.bytes[pair] > end - bits) return nullptr;
    __builtin_prefetch(written_soon + at, 1, 2);
    const Block above = load_block(plane + at - how.row_bytes);
    const Block residuals = unpack(bits, pair);
    bits += kPackings.bytes[pair];
    if (control >> kPredictorShift == kGradient) {
      change = changes_by_gradient(residuals, change);
    } else {
      const Terms& terms = kTerms.of[control >> kPredictorShift];
      change = residuals + (load_block(how.key + at) & load_block(terms.key)) -
               (load_block(how.key + at - how.row_bytes) & load_block(terms.key_above)) -
               (above & load_block(terms.key_alone));
    }
    store_block(plane + at, above + change);
  }
  return bits;
}

}  // namespace

std::byte* encode_plane(const Prediction& how, const std::byte* plane, std::byte* controls, std::byte* bits,
                        const std::byte* limit) {
  return (how.key != nullptr ? encode_blocks<true> : encode_blocks<false>)(how, plane, controls, bits, limit);
}

const std::byte* decode_plane(const Prediction& how, const std::byte* controls, const std::byte* bits,
                              const std::byte* end, std::byte* plane, const std::byte* written_soon) {
  return (how.key != nullptr ? decode_with_key : decode_alone)(how, controls, bits, end, plane, written_soon);
}

}  // namespace replaydb::REPLAYDB_VARIANT
