#pragma once

#include "base/file.h"
#include "format/records.h"

// Holds what a store needs against what this release knows. Any thread may call these.
namespace replaydb {

// Segments may end in a gap of dropped steps that have no rows.
inline constexpr std::string_view kGapsFeature = "gaps";
// The root names a metadata record. A release that lacks this feature would lose the name at its next commit.
inline constexpr std::string_view kMetadataFeature = "metadata";

// These throw FormatError with the name of what this release lacks.
void check_can_read(const Requirements& requirements, const Path& data_file);
void check_can_write(const Requirements& requirements, const Path& data_file);

void note_feature(Requirements& requirements, std::string_view feature);  // one that readers need
// Makes the root name that metadata record, or with zero none, and keeps its needs in step.
void name_metadata(Root& root, uint64_t serial);
// `codecs` has a bit for each Codec.
void note_codecs(Requirements& requirements, uint32_t codecs);

}  // namespace replaydb
