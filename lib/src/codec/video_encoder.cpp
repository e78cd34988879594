#include "codec/video_encoder.h"

#include "codec/tile.h"

namespace replaydb {
namespace {

// The key supplies a block only within all of these limits. Squared errors and biases are for each value, and
// the key's own error stands in for what coding the block anew would lose.
constexpr int kLargestError = 48;
constexpr double kSquaresOverOwn = 2;
constexpr double kSquaresInSteps = 0.02;
// A small object hardly adds to a block's squared error.
constexpr double kLargestOverOwnInSteps = 1.5;
// Neither does a slow fade, which would otherwise lag behind and show the blocks' edges.
constexpr double kBiasInSteps = 0.2;

// A delta with more of the blocks saves little, and is slow to read.
constexpr double kMostChanged = 0.5;
// A key must be decoded to be used, which doubles the time of a moving camera's frame for nothing.
constexpr uint8_t kVideoBackoffFrames = 3;

}  // namespace

void VideoEncoder::compare(const std::byte* pixels, const std::byte* key, const BlockGrid& grid,
                           std::vector<BlockError>& errors) {
  errors.resize(grid.size());
  for (size_t first = 0; first < grid.size(); first += grid.columns) {
    const BlockGrid::Block block = grid[first];
    kernels().compare_blocks(pixels + block.offset, key + block.offset, block.rows, grid.band.row_bytes(),
                             kBlockSide * grid.band.channels, &errors[first]);
  }
}

void VideoEncoder::find_changes(const BlockGrid& grid, const VideoKey& key, int quality) {
  const double step = video_step(quality);
  changed_.clear();
  for (size_t index = 0; index < grid.size(); ++index) {
    const BlockError error = errors_[index];
    const BlockError own = key.errors[index];
    const double values = error.values;
    if (error.largest > std::min<double>(kLargestError, own.largest + kLargestOverOwnInSteps * step) ||
        error.squares > kSquaresOverOwn * own.squares + kSquaresInSteps * step * step * values ||
        std::abs(error.sum) > std::max<double>(std::abs(own.sum), kBiasInSteps * step * values))
      changed_.push_back(index);
  }
}

// A block that the band cuts off is filled by repeating its last pixels, as JPEG does.
Band VideoEncoder::pack_changes(const std::byte* pixels, const BlockGrid& grid) {
  const size_t channels = grid.band.channels;
  const BlockGrid packed(packed_band(changed_.size(), channels));
  packed_.assign(packed.band.bytes(), std::byte{128});
  for (size_t i = 0; i < changed_.size(); ++i) {
    const auto [offset, rows, row_bytes] = grid[changed_[i]];
    std::byte* to = &packed_[packed[i].offset];
    for (size_t row = 0; row < kBlockSide; ++row, to += packed.band.row_bytes()) {
      std::memcpy(to, pixels + offset + std::min(row, rows - 1) * grid.band.row_bytes(), row_bytes);
      for (size_t at = row_bytes; at < kBlockSide * channels; ++at) to[at] = to[at - channels];
    }
  }
  return packed.band;
}

void VideoEncoder::append_jpeg(const std::byte* pixels, Band band, int quality) {
  const ByteSpan file = jpeg_.encode_abbreviated(pixels, band, video_tables(quality));
  code_.insert(code_.end(), file.begin(), file.end());
}

std::optional<ByteSpan> VideoEncoder::encode_delta(const std::byte* pixels, VideoHeader header,
                                                   TileMemory& memory) {
  if (!memory.video || memory.video->is_worn) return {};
  VideoKey& key = *memory.video;
  const ByteSpan key_code = std::span(memory.key_tile).subspan(prefix_bytes(Codec::video_key));
  if (VideoHeader::of(key_code) != header) return {};
  const BlockGrid grid(header.band());
  if (key.pixels.empty()) {
    key_pixels_.resize(std::max(key_pixels_.size(), grid.band.bytes()));
    decoder_.decode_key(key_code, 1, key_pixels_.data());
  }
  compare(pixels, (key.pixels.empty() ? key_pixels_ : key.pixels).data(), grid, errors_);
  find_changes(grid, key, header.quality);
  if (static_cast<double>(changed_.size()) > kMostChanged * static_cast<double>(grid.size())) {
    if (key.group_frames == 1) memory.backoff_frames = kVideoBackoffFrames;
    return {};
  }
  code_.assign(sizeof header + (changed_.empty() ? 0 : grid.bitmap_bytes()), std::byte{0});
  save(code_.data(), header);
  if (!changed_.empty()) {
    for (const size_t index : changed_) code_[sizeof header + index / 8] |= std::byte{1} << index % 8;
    const Band packed = pack_changes(pixels, grid);
    if (packed.bytes() > kLargestBand) return {};
    append_jpeg(packed_.data(), packed, header.quality);
  }
  if (code_.size() >= std::min(key_code.size(), kTileBytes - sizeof(KeyLink))) return {};
  // Deltas grow as the scene moves on, so the group's mean size is least about when a delta reaches it.
  key.is_worn = code_.size() * key.group_frames > key.group_bytes;
  key.group_bytes += code_.size();
  ++key.group_frames;
  return code_;
}

ByteSpan VideoEncoder::encode_key(const std::byte* pixels, VideoHeader header) {
  code_.resize(sizeof header);
  save(code_.data(), header);
  append_jpeg(pixels, header.band(), header.quality);
  return code_;
}

void VideoEncoder::remember_key(const std::byte* pixels, ByteSpan tile, uint64_t address, TileMemory& memory,
                                int64_t& key_room) {
  key_room += static_cast<int64_t>(memory.key_bytes());
  std::unique_ptr<VideoKey> key = std::move(memory.video);  // its buffers are used again
  memory.forget_key();
  if (memory.backoff_frames > 0) --memory.backoff_frames;
  if (tile.empty() || memory.backoff_frames > 0) return;
  const BlockGrid grid(VideoHeader::of(code_).band());
  const int64_t room_left =
      key_room - static_cast<int64_t>(tile.size() + sizeof(VideoKey) + grid.size() * sizeof(BlockError));
  if (room_left < 0) return;
  if (!key) key = std::make_unique<VideoKey>();
  const bool keeps_pixels = room_left - static_cast<int64_t>(grid.band.bytes()) >= reserved_room_;
  if (!keeps_pixels) key->pixels = Bytes();
  Bytes& decoded = keeps_pixels ? key->pixels : key_pixels_;
  decoded.resize(grid.band.bytes());
  decoder_.decode_key(code_, 1, decoded.data());
  compare(pixels, decoded.data(), grid, key->errors);
  *key = {std::move(key->errors), std::move(key->pixels), code_.size()};
  memory.key_tile.assign(tile.begin(), tile.end());
  memory.video = std::move(key);
  memory.key_address = address;
  memory.key_age = 0;
  key_room -= static_cast<int64_t>(memory.key_bytes());
}

}  // namespace replaydb
