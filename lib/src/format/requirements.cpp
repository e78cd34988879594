#include "format/requirements.h"

#include "format/codecs.h"

namespace replaydb {
namespace {

[[noreturn]] void fail_lacking(const Path& data_file, std::string_view use, std::string_view what,
                               std::string_view name) {
  fail<FormatError>("{} store {} needs the {} {}, which this replaydb lacks; upgrade replaydb", use,
                    quote(data_file.parent_path().native()), what, quote(name));
}

}  // namespace

void check_can_read(const Requirements& requirements, const Path& data_file) {
  for (const std::string& feature : requirements.to_read) {
    if (feature != kGapsFeature && feature != kVideoFeature && feature != kSmallTwinsFeature)
      fail_lacking(data_file, "reading", "feature", feature);
  }
  for (const auto& [number, name] : requirements.codecs) {
    if (number >= kCodecNames.size() || kCodecNames[number] != name)
      fail_lacking(data_file, "reading", "codec", name);
  }
}

void check_can_write(const Requirements& requirements, const Path& data_file) {
  for (const std::string& feature : requirements.to_write) {
    if (feature != kMetadataFeature) fail_lacking(data_file, "changing or copying", "feature", feature);
  }
}

void note_feature(Requirements& requirements, std::string_view feature) {
  if (std::ranges::count(requirements.to_read, feature) == 0) requirements.to_read.emplace_back(feature);
}

void note_features(Requirements& requirements, const Schema& schema) {
  if (schema.has_video()) note_feature(requirements, kVideoFeature);
  if (std::ranges::any_of(schema.columns, &ColumnSpec::is_small_twin))
    note_feature(requirements, kSmallTwinsFeature);
}

void name_metadata(Root& root, uint64_t serial) {
  root.metadata_serial = serial;
  root.metadata_change_branch = root.branch;
  root.metadata_change_serial = serial;
  std::erase(root.requirements.to_write, kMetadataFeature);
  if (serial != 0) root.requirements.to_write.emplace_back(kMetadataFeature);
}

void note_codecs(Requirements& requirements, uint32_t codecs) {
  for (size_t number = 0; number < kCodecNames.size(); ++number) {
    if ((codecs >> number & 1) != 0 &&
        std::ranges::count(requirements.codecs, number, &NamedCodec::number) == 0)
      requirements.codecs.push_back({static_cast<uint8_t>(number), std::string(kCodecNames[number])});
  }
}

}  // namespace replaydb
