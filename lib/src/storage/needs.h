#pragma once

#include "base/file.h"
#include "storage/records.h"

// Holds what a store needs against what this release knows. Any thread may call these.
namespace replaydb {

// Segments may end in a gap of dropped steps that have no rows.
inline constexpr std::string_view kGapsFeature = "gaps";

// These throw FormatError with the name of what this release lacks.
void check_can_read(const Needs& needs, const Path& data_file);
void check_can_write(const Needs& needs, const Path& data_file);

void note_feature(Needs& needs, std::string_view feature);  // one that readers need
// `codecs` has a bit for each Codec.
void note_codecs(Needs& needs, uint32_t codecs);

}  // namespace replaydb
