#include "storage/needs.h"

#include "codec/tile.h"

namespace replaydb {
namespace {

[[noreturn]] void fail_lacking(const Path& data_file, std::string_view use, std::string_view what,
                               std::string_view name) {
  fail<FormatError>("{} store {} needs the {} {}, which this replaydb lacks; upgrade replaydb", use,
                    quote(data_file.parent_path().native()), what, quote(name));
}

}  // namespace

// All that this release does is part of format 2 itself, so any feature is a later release's.
void check_can_read(const Needs& needs, const Path& data_file) {
  if (!needs.to_read.empty()) fail_lacking(data_file, "reading", "feature", needs.to_read.front());
  for (const auto& [number, name] : needs.codecs) {
    if (number >= kCodecNames.size() || kCodecNames[number] != name)
      fail_lacking(data_file, "reading", "codec", name);
  }
}

void check_can_write(const Needs& needs, const Path& data_file) {
  if (!needs.to_write.empty())
    fail_lacking(data_file, "changing or copying", "feature", needs.to_write.front());
}

void note_codecs(Needs& needs, uint32_t codecs) {
  for (size_t number = 0; number < kCodecNames.size(); ++number) {
    if ((codecs >> number & 1) != 0 && std::ranges::count(needs.codecs, number, &NamedCodec::number) == 0)
      needs.codecs.push_back({static_cast<uint8_t>(number), std::string(kCodecNames[number])});
  }
}

}  // namespace replaydb
