#pragma once

#include <replaydb/maintenance.h>

#include "support/png.h"

// Draws frames of an episode side by side in one image, for `show --png` and `report`.
namespace replaydb::cli {

// Returns the field that is likeliest to be a camera, among those whose shape can be a picture.
std::optional<FieldInfo> find_picture_field(const std::vector<FieldInfo>& fields);

struct ContactSheet {
  Image image;
  std::vector<uint64_t> offsets;  // of the steps shown, within the episode
};

// Draws up to `frames` evenly spaced steps, each labelled with its offset. For stacked frames it shows the
// newest.
ContactSheet draw_contact_sheet(const Store& store, const Episode& episode, const FieldInfo& field,
                                uint64_t frames);

}  // namespace replaydb::cli
