#include "codec/jpeg.h"

#include <csetjmp>
#include <cstdio>
// This header needs FILE and size_t.
#include <jpeglib.h>

#include "codec/tile.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "This jpeglib.h is not libjpeg-turbo's. Install libjpeg-dev, or libjpeg-turbo from conda-forge."
#endif

namespace replaydb {
namespace {

constexpr size_t kMaxBandRows = 4096;

// The library reports an error by calling a function that must not return. Exceptions may not be able to
// cross its C code, so that function jumps.
struct JpegErrors : jpeg_error_mgr {
  JpegErrors() : jpeg_error_mgr{} {
    jpeg_std_error(this);
    // NOLINTNEXTLINE(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
    error_exit = [](j_common_ptr info) { std::longjmp(static_cast<JpegErrors*>(info->err)->way_out, 1); };
    // After a warning, the library would make up the rest of the picture.
    emit_message = [](j_common_ptr info, int level) { level < 0 ? info->err->error_exit(info) : void(); };
  }

  // Returns whether `calls` ran without an error. No object in `calls` may have a destructor.
  [[gnu::noinline]] bool run(const auto& calls) {
    if (setjmp(way_out) != 0) return false;  // NOLINT(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
    calls();
    return true;
  }

  std::jmp_buf way_out{};
};

// Owns the state of a compressor or a decompressor.
template <class Info>
struct JpegState {
  explicit JpegState(void (*create)(Info*, int, size_t)) {
    info.err = &errors;
    if (!errors.run([&] { create(&info, JPEG_LIB_VERSION, sizeof info); })) fail_in_library();
  }
  ~JpegState() { jpeg_destroy(common()); }
  JpegState(const JpegState&) = delete;
  JpegState& operator=(const JpegState&) = delete;

  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&info); }

  [[noreturn]] void fail_in_library() {
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors.format_message(common(), message.data());
    fail<std::runtime_error>("libjpeg-turbo failed: {}", message.data());
  }

  void use_tables(const JpegTables& tables) {
    const auto use = [&](JHUFF_TBL*& table, const JpegTables::Huffman& wanted) {
      if (table == nullptr) table = jpeg_alloc_huff_table(common());
      std::ranges::copy(wanted.counts, table->bits + 1);
      std::ranges::copy(wanted.symbols, table->huffval);
    };
    for (size_t i = 0; i < 2; ++i) {
      if (info.quant_tbl_ptrs[i] == nullptr) info.quant_tbl_ptrs[i] = jpeg_alloc_quant_table(common());
      std::ranges::copy(tables.steps[i], info.quant_tbl_ptrs[i]->quantval);
      use(info.dc_huff_tbl_ptrs[i], tables.dc[i]);
      use(info.ac_huff_tbl_ptrs[i], tables.ac[i]);
    }
  }

  JpegErrors errors;
  Info info{};
};

template <class State>
State& ensure_state(std::unique_ptr<State>& state) {
  if (!state) state = std::make_unique<State>();
  return *state;
}

// Calls `pass(rows, count)` until it has taken all rows of the band. It returns how many it took.
void pass_rows(const std::byte* pixels, Band band, const auto& pass) {
  std::array<JSAMPROW, kBlockSide> rows{};
  for (size_t done = 0; done < band.rows;) {
    const size_t count = std::min(rows.size(), band.rows - done);
    for (size_t i = 0; i < count; ++i)
      rows[i] = reinterpret_cast<JSAMPROW>(const_cast<std::byte*>(pixels + (done + i) * band.row_bytes()));
    done += pass(rows.data(), count);
  }
}

}  // namespace

size_t band_rows(size_t row_bytes, size_t most_bytes) {
  return std::clamp(most_bytes / row_bytes / kBlockSide * kBlockSide, kBlockSide, kMaxBandRows);
}

struct JpegEncoder::State : JpegState<jpeg_compress_struct> {
  State() : JpegState(jpeg_CreateCompress) {}
};

JpegEncoder::JpegEncoder() = default;
JpegEncoder::~JpegEncoder() = default;

ByteSpan JpegEncoder::encode_with(const std::byte* pixels, Band band, const auto& start) {
  State& state = ensure_state(state_);
  jpeg_compress_struct& info = state.info;
  file_.resize(std::max(file_.size(), kKiB + band.bytes() / 4));
  auto* const own_buffer = reinterpret_cast<unsigned char*>(file_.data());
  unsigned char* file = own_buffer;
  unsigned long size = file_.size();
  const bool coded = state.errors.run([&] {
    jpeg_abort_compress(&info);
    jpeg_mem_dest(&info, &file, &size);
    info.image_width = band.width;
    info.image_height = band.rows;
    info.input_components = static_cast<int>(band.channels);
    info.in_color_space = band.channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&info);
    start(state);
    pass_rows(pixels, band,
              [&](JSAMPARRAY rows, size_t count) { return jpeg_write_scanlines(&info, rows, count); });
    jpeg_finish_compress(&info);
  });
  if (!coded) state.fail_in_library();
  if (file != own_buffer) {  // the file did not fit, so the library has allocated a larger buffer
    const std::unique_ptr<unsigned char, void (*)(void*)> grown(file, std::free);
    file_.resize(size);
    std::memcpy(file_.data(), file, size);
  }
  return std::span(file_).first(size);
}

ByteSpan JpegEncoder::encode(const std::byte* pixels, Band band, int quality, Channels channels) {
  return encode_with(pixels, band, [&](State& state) {
    if (channels == Channels::apart) jpeg_set_colorspace(&state.info, JCS_RGB);
    jpeg_set_quality(&state.info, quality, TRUE);
    jpeg_start_compress(&state.info, TRUE);
  });
}

ByteSpan JpegEncoder::encode_abbreviated(const std::byte* pixels, Band band, const JpegTables& tables) {
  return encode_with(pixels, band, [&](State& state) {
    state.use_tables(tables);
    state.info.write_JFIF_header = FALSE;
    jpeg_suppress_tables(&state.info, TRUE);
    jpeg_start_compress(&state.info, FALSE);
  });
}

struct JpegDecoder::State : JpegState<jpeg_decompress_struct> {
  State() : JpegState(jpeg_CreateDecompress) {}
};

JpegDecoder::JpegDecoder() = default;
JpegDecoder::~JpegDecoder() = default;

Band JpegDecoder::measure(ByteSpan file) {
  State& state = ensure_state(state_);
  jpeg_decompress_struct& info = state.info;
  // A file of several scans could take any amount of time and memory, and the encoder makes none.
  bool is_one_scan = false;
  const bool read = state.errors.run([&] {
    jpeg_abort_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&info, TRUE);
    is_one_scan = jpeg_has_multiple_scans(&info) == FALSE;
  });
  const Band band{info.image_height, info.image_width, static_cast<size_t>(info.num_components)};
  if (!read || !is_one_scan || (band.channels != 1 && band.channels != 3) || band.bytes() > kLargestBand)
    fail_frame();
  return band;
}

void JpegDecoder::read_pixels(Band band, size_t shrink, std::byte* pixels) {
  jpeg_decompress_struct& info = state_->info;
  const Band out = band.shrunk(shrink);
  if (out.rows * shrink != band.rows || out.width * shrink != band.width) fail_frame();
  info.out_color_space = band.channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
  info.scale_num = 1;
  info.scale_denom = shrink;
  // Some kinds of JPEG, which only damage could bring here, ignore the scale.
  if (!state_->errors.run([&] { jpeg_start_decompress(&info); }) ||
      Band{info.output_height, info.output_width, static_cast<size_t>(info.output_components)} != out)
    fail_frame();
  const bool read = state_->errors.run([&] {
    pass_rows(pixels, out,
              [&](JSAMPARRAY rows, size_t count) { return jpeg_read_scanlines(&info, rows, count); });
    jpeg_finish_decompress(&info);
  });
  if (!read) fail_frame();
}

void JpegDecoder::decode(ByteSpan file, Band band, size_t shrink, std::byte* pixels) {
  if (measure(file) != band) fail_frame();
  read_pixels(band, shrink, pixels);
}

void JpegDecoder::decode_abbreviated(ByteSpan file, Band band, size_t shrink, const JpegTables& tables,
                                     std::byte* pixels) {
  // The library takes its quick way through the codes only while this many bytes are left to read, which in a
  // small file is never.
  constexpr size_t kSlack = 3 * kKiB;
  padded_.assign(file.begin(), file.end());
  padded_.resize(file.size() + kSlack);
  if (measure(padded_) != band) fail_frame();
  if (!state_->errors.run([&] { state_->use_tables(tables); })) state_->fail_in_library();
  state_->info.do_fancy_upsampling = FALSE;
  read_pixels(band, shrink, pixels);
}

}  // namespace replaydb
