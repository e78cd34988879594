#include "base/random.h"
#include "codec/frame_encoder.h"
#include "codec/patch.h"
#include "support.h"

namespace replaydb::test {

Bytes with_changes(Random& random, Bytes bytes, size_t runs) {
  for (; runs > 0; --runs) {
    const size_t start = random.below(8) == 0 ? bytes.size() - 1 : random.below(bytes.size());
    const size_t end = std::min<size_t>(bytes.size(), start + 1 + random.below(40));
    for (size_t at = start; at < end; at += 1 + random.below(3) * random.below(3))
      bytes[at] ^= static_cast<std::byte>(1U << random.below(8));
  }
  return bytes;
}

TEST(Kernels, EachVariantMarksTheBytesThatDiffer) {
  Random random(7);
  for (const Kernels* variant : {&kPortableKernels, &kernels()}) {
    for (size_t size = 1; size < 300; ++size) {
      const Bytes key = random_bytes(random, size);
      const Bytes frame = with_changes(random, key, 4);
      std::vector<uint64_t> bits((size + 63) / 64, UINT64_MAX);
      variant->mark_differences(frame.data(), key.data(), bits.data(), size);
      for (size_t i = 0; i < 64 * bits.size(); ++i)
        ASSERT_EQ((bits[i / 64] >> (i % 64) & 1) != 0, i < size && frame[i] != key[i]) << size << " " << i;
    }
  }
}

TEST(Patches, GiveTheFrameBackAndNeedAllTheirRoom) {
  Random random(8);
  for (int round = 0; round < 600; ++round) {
    const size_t size = round % 100 == 0 ? kTileBytes : 1 + random.below(round % 3 == 0 ? 12000 : 200);
    const Bytes key = random_bytes(random, size);
    const Bytes frame = with_changes(random, key, random.below(random.below(2) == 0 ? 3 : 60));
    Bytes patch(3 * size);
    const size_t needed = make_patch(frame, key, patch).value_or(SIZE_MAX);
    ASSERT_LE(needed, patch.size());
    ASSERT_EQ(needed == 0, frame == key);
    patch = Bytes(needed);
    ASSERT_EQ(make_patch(frame, key, patch), needed);
    Bytes decoded(size);
    ASSERT_TRUE(apply_patch(patch, key, decoded));
    ASSERT_TRUE(decoded == frame) << round;
    if (needed == 0) continue;
    patch = Bytes(patch.begin(), patch.end() - 1);
    EXPECT_FALSE(apply_patch(patch, key, decoded));
    EXPECT_FALSE(make_patch(frame, key, patch));
  }
}

TEST(Patches, HaveTheBytesThatTheFormatDescribes) {
  const Bytes key(5000);
  Bytes frame = key;
  frame[2] = std::byte{7};
  frame[4] = std::byte{8};
  frame[4999] = std::byte{9};
  std::vector<uint8_t> patch(20);
  patch.resize(make_patch(frame, key, std::as_writable_bytes(std::span(patch))).value_or(0));
  EXPECT_EQ(patch, (std::vector<uint8_t>{0x23, 0, 7, 0, 8, 0xf0, 0xff, 0x31, 0x38, 9}));
  frame.pop_back();
  EXPECT_FALSE(apply_patch(std::as_bytes(std::span(patch)), ByteSpan(key).first(4999), frame));
}

class Heap : public HeapSink {
 public:
  [[nodiscard]] uint64_t next_address() const override { return address_; }
  void append_tile(ByteSpan tile, size_t /*leaf*/) override {
    codecs.push_back(static_cast<Codec>(load<TileHeader>(tile.data()).codec));
    address_ += tile.size();
  }

  std::vector<Codec> codecs;

 private:
  uint64_t address_ = 0;
};

TEST(FrameEncoders, ChooseTheCodecThatPays) {
  Leaf leaf{.layout = Layout::stacked, .planes = 1};
  leaf.field.name = "obs";
  leaf.field.shape = Shape{4096};
  leaf.field.dtype = DType::uint8;
  const Schema schema(SchemaRecord{{}, {leaf}});
  Random random(9);
  Bytes key = random_bytes(random, 500);
  key.resize(4096);
  Bytes flash = key;
  std::fill(flash.begin() + 1000, flash.end(), std::byte{200});
  FrameEncoder encoder;
  FrameMemory memory;
  Heap heap;
  Bytes row(schema.row_bytes);
  for (const Bytes& frame : {key, with_changes(random, key, 3), flash, random_bytes(random, 4096)}) {
    const LeafBytes step{frame, true};
    encoder.encode(schema, {&step, 1}, memory, heap, row.data());
  }
  EXPECT_EQ(heap.codecs, (std::vector{Codec::lz4, Codec::patch, Codec::lz4_of_xor, Codec::raw}));
}

}  // namespace replaydb::test
