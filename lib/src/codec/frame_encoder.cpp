#include "codec/frame_encoder.h"

#include <algorithm>

namespace replaydb {
namespace {

constexpr uint32_t kKeySteps = 24;
constexpr uint32_t kBackoffFrames = 15;

using Frame = FrameMemory::Frame;

const Frame* find_frame(const std::vector<Frame>& frames, const Leaf& leaf, const Frame& wanted) {
  for (const Frame& frame : std::span(frames).subspan(leaf.first_plane, leaf.planes)) {
    if (frame.hash == wanted.hash && frame.raw_bytes == wanted.raw_bytes) return &frame;
  }
  return nullptr;
}

// Ages everything by a step, and drops what is out of reach.
void age_memory(FrameMemory& memory, uint64_t address) {
  for (Frame& frame : memory.frames) {
    if (++frame.age > kFrameReuseSteps || address - frame.oldest_address > kHeapReach) frame = {};
  }
  for (FrameMemory::KeyFrame& key : memory.keys) {
    if (!key.tile.empty() && (++key.age >= kKeySteps || address - key.address > kHeapReach))
      key.tile = Bytes();
  }
}

}  // namespace

uint64_t FrameMemory::oldest_address() const {
  uint64_t oldest = UINT64_MAX;
  for (const Frame& frame : frames) oldest = std::min(oldest, frame.oldest_address);
  for (const KeyFrame& key : keys) {
    if (!key.tile.empty()) oldest = std::min(oldest, key.address);
  }
  return oldest;
}

size_t FrameMemory::bytes() const {
  size_t total = frames.size() * sizeof(Frame) + keys.size() * sizeof(KeyFrame);
  for (const KeyFrame& key : keys) total += key.tile.capacity();
  return total;
}

uint64_t FrameEncoder::encode(const Schema& schema, std::span<const LeafBytes> step, FrameMemory& memory,
                              HeapSink& heap, std::byte* row) {
  memory.frames.resize(schema.planes);
  memory.keys.resize(schema.planes);
  age_memory(memory, heap.next_address());
  current_.assign(schema.planes, {});
  uint64_t oldest = UINT64_MAX;
  for (const size_t index : schema.framed) {
    const Leaf& leaf = schema.leaves[index];
    ByteSpan bytes = step[index].bytes;
    if (bytes.empty()) continue;
    if (leaf.layout == Layout::interleaved) {
      planes_.resize(bytes.size());
      kernels().split_planes(bytes.data(), planes_.data(), leaf.items / leaf.planes, leaf.planes,
                             dtype_size(leaf.stored_dtype));
      bytes = planes_;
    }
    // References are shared only between leaves that read them the same way.
    const Leaf& twin = leaf.twin >= 0 && schema.leaves[leaf.twin].variable() == leaf.variable()
                           ? schema.leaves[leaf.twin]
                           : leaf;
    const size_t owner = leaf.predecessor >= 0 ? leaf.predecessor : index;
    const size_t frame_bytes = bytes.size() / leaf.planes;
    for (size_t plane = 0; plane < leaf.planes; ++plane) {
      const ByteSpan raw = bytes.subspan(plane * frame_bytes, frame_bytes);
      Frame frame{.hash = kernels().hash128(raw.data(), raw.size()),
                  .raw_bytes = static_cast<uint32_t>(raw.size())};
      const Frame* known = find_frame(current_, twin, frame);
      if (known == nullptr) known = find_frame(current_, leaf, frame);
      if (known == nullptr) known = find_frame(memory.frames, twin, frame);
      if (known == nullptr) known = find_frame(memory.frames, leaf, frame);
      if (known != nullptr) {
        frame = *known;
      } else {
        store(raw, leaf.single_tile(kTileBytes), owner, memory.keys[leaf.first_plane + plane], heap, frame);
      }
      current_[leaf.first_plane + plane] = frame;
      oldest = std::min(oldest, frame.oldest_address);
      save(row + leaf.offset + plane * sizeof(FrameRef), frame.ref);
    }
  }
  memory.frames.swap(current_);
  return oldest;
}

uint64_t FrameEncoder::fingerprint(const Leaf& leaf, const FrameMemory& memory) {
  uint64_t combined = 0;
  for (const Frame& frame : std::span(memory.frames).subspan(leaf.first_plane, leaf.planes)) {
    combined = hash64(std::as_bytes(std::span(&frame.hash, 1)), combined);
  }
  return combined;
}

void FrameEncoder::store(ByteSpan raw, bool one_tile, size_t leaf, FrameMemory::KeyFrame& key, HeapSink& heap,
                         Frame& frame) {
  const uint64_t address = heap.next_address();
  frame.oldest_address = address;
  if (!one_tile) {
    frame.ref = {address, static_cast<uint32_t>(raw.size())};
    for (size_t at = 0; at < raw.size(); at += kTileBytes) {
      const size_t size =
          encode_alone(raw.subspan(at, std::min(kTileBytes, raw.size() - at)), heap.next_address(), key);
      heap.append_tile(std::span(tile_).first(size), leaf);
    }
    return;
  }
  size_t size = key.tile.empty() ? 0 : encode_against(raw, address, key);
  if (size != 0) {
    frame.oldest_address = key.address;
  } else {
    // A key that failed its very first frame means a moving camera, where the next one would fail too.
    if (!key.tile.empty() && key.age <= 1) key.backoff_frames = kBackoffFrames;
    size = encode_alone(raw, address, key);
    const bool becomes_key = !key.incompressible && key.backoff_frames == 0;
    key.tile = becomes_key ? Bytes(tile_.begin(), tile_.begin() + static_cast<ptrdiff_t>(size)) : Bytes();
    key.address = address;
    key.age = 0;
  }
  frame.ref = {address, static_cast<uint32_t>(size)};
  heap.append_tile(std::span(tile_).first(size), leaf);
}

size_t FrameEncoder::encode_alone(ByteSpan raw, uint64_t address, FrameMemory::KeyFrame& key) {
  const bool backing_off = key.backoff_frames > 0;
  if (backing_off) --key.backoff_frames;
  if (!(backing_off && key.incompressible)) {
    // Decoding is worth its time only if it saves an eighth.
    const size_t size = encode_lz4_tile(raw, address, raw.size() - raw.size() / 8, tile_.data());
    key.incompressible = size == 0;
    if (size != 0) return size;
    key.backoff_frames = kBackoffFrames;
  }
  return encode_raw_tile(raw, address, tile_.data());
}

size_t FrameEncoder::encode_against(ByteSpan raw, uint64_t address, const FrameMemory::KeyFrame& key) {
  if (key_address_ != key.address) {
    key_bytes_.resize(raw.size());
    Tile(key.tile, key.address).decode(key_bytes_);
    key_address_ = key.address;
  }
  const KeyLink link{static_cast<uint32_t>(address - key.address), static_cast<uint32_t>(key.tile.size())};
  // The frame alone would take about what its key took, and would decode without a second tile.
  const size_t limit = key.tile.size() * 3 / 4;
  if (const size_t size = encode_patch_tile(raw, key_bytes_, link, address, limit, tile_.data())) return size;
  difference_.assign(raw.begin(), raw.end());
  kernels().exclusive_or(difference_.data(), key_bytes_.data(), raw.size());
  return encode_xor_tile(difference_, link, address, limit, tile_.data());
}

}  // namespace replaydb
