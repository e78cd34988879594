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

// Decodes each byte as its change from the byte above, since the gradient predictor makes those changes a
// running sum. That sum costs more than a branch around it.
template <bool kKeyed>
const std::byte* decode_blocks(const Prediction how, const std::byte* controls, const std::byte* bits,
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
      change = residuals + sums_before(residuals) + repeat_last(change);
    } else if constexpr (kKeyed) {
      const Terms& terms = kTerms.of[control >> kPredictorShift];
      change = residuals + (load_block(how.key + at) & load_block(terms.key)) -
               (load_block(how.key + at - how.row_bytes) & load_block(terms.key_above)) -
               (above & load_block(terms.key_alone));
    } else {
      change = residuals;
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
  return (how.key != nullptr ? decode_blocks<true> : decode_blocks<false>)(how, controls, bits, end, plane,
                                                                           written_soon);
}

}  // namespace replaydb::REPLAYDB_VARIANT
