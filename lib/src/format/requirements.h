#pragma once

#include "base/file.h"
#include "format/records.h"
#include "schema/schema.h"

// Records the features and codecs that a store needs, and checks them against those that this release
// supports. These functions keep no state, so any thread may call them.
namespace replaydb {

// Segments may end in a gap of dropped steps that have no rows.
inline constexpr std::string_view kGapsFeature = "gaps";
// A field is declared as video.
inline constexpr std::string_view kVideoFeature = "video";
// A column is a small twin, whose cells have another form than those of other columns with frames.
inline constexpr std::string_view kSmallTwinsFeature = "small twins";
// The root refers to a metadata record. A release that lacks this feature would lose the reference at its
// next commit.
inline constexpr std::string_view kMetadataFeature = "metadata";

// These throw FormatError with the name of what this release lacks.
void check_can_read(const Requirements& requirements, const Path& data_file);
void check_can_write(const Requirements& requirements, const Path& data_file);

// Records that readers of the store need `feature`.
void note_feature(Requirements& requirements, std::string_view feature);
// Records the features that these fields need.
void note_features(Requirements& requirements, const Schema& schema);
// Points the root at the metadata record `serial`, or at none if `serial` is zero, and updates the root's
// requirements to match.
void name_metadata(Root& root, uint64_t serial);
// `codecs` has a bit for each Codec.
void note_codecs(Requirements& requirements, uint32_t codecs);

}  // namespace replaydb
