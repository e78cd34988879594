#include "codec/jpeg.h"

#include <turbojpeg.h>

#include "codec/tile.h"

namespace replaydb {
namespace {

constexpr size_t kBlockRows = 16;  // the height of a JPEG block with 4:2:0 subsampling
constexpr size_t kMaxBandRows = 4096;

void* ensure_handle(JpegHandle& handle, tjhandle (*make)()) {
  if (!handle) handle.reset(make());
  if (!handle) throw std::bad_alloc();
  return handle.get();
}

int pixel_format(Band band) { return band.channels == 3 ? TJPF_RGB : TJPF_GRAY; }

const unsigned char* as_chars(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

}  // namespace

size_t band_rows(size_t width, size_t channels) {
  return std::min(kLargestBand / (width * channels) / kBlockRows * kBlockRows, kMaxBandRows);
}

void JpegHandleDeleter::operator()(void* handle) const { tjDestroy(handle); }

ByteSpan JpegEncoder::encode(const std::byte* pixels, Band band, int quality) {
  const int width = static_cast<int>(band.width);
  const int rows = static_cast<int>(band.rows);
  const int sampling = band.channels == 3 ? TJSAMP_420 : TJSAMP_GRAY;
  unsigned long size = tjBufSize(width, rows, sampling);
  file_.resize(std::max<size_t>(file_.size(), size));
  auto* file = reinterpret_cast<unsigned char*>(file_.data());
  void* handle = ensure_handle(handle_, tjInitCompress);
  if (tjCompress2(handle, as_chars(pixels), width, 0, rows, pixel_format(band), &file, &size, sampling,
                  quality, TJFLAG_NOREALLOC | TJFLAG_ACCURATEDCT) != 0) {
    fail<std::runtime_error>("libjpeg-turbo could not code a picture: {}", tjGetErrorStr2(handle));
  }
  return std::span(file_).first(size);
}

Band JpegDecoder::measure(ByteSpan file) {
  int width = 0;
  int rows = 0;
  int sampling = 0;
  int colours = 0;
  const bool read = tjDecompressHeader3(ensure_handle(handle_, tjInitDecompress), as_chars(file.data()),
                                        file.size(), &width, &rows, &sampling, &colours) == 0;
  const Band band{static_cast<size_t>(rows), static_cast<size_t>(width), colours == TJCS_GRAY ? 1U : 3U};
  if (read && band.bytes() > 0 && band.bytes() <= kLargestBand) return band;
  handle_.reset();  // a failure leaves the handle in the middle of the file
  fail_frame();
}

void JpegDecoder::decode(ByteSpan file, Band band, std::byte* pixels) {
  if (tjDecompress2(ensure_handle(handle_, tjInitDecompress), as_chars(file.data()), file.size(),
                    reinterpret_cast<unsigned char*>(pixels), static_cast<int>(band.width), 0,
                    static_cast<int>(band.rows), pixel_format(band),
                    TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS) == 0) {
    return;
  }
  handle_.reset();
  fail_frame();
}

}  // namespace replaydb
