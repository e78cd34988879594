#pragma once

#include <replaydb/maintenance.h>

#include "support/png.h"

namespace replaydb::cli {

// Of the fields whose shape can be a picture, the likeliest camera.
std::optional<FieldInfo> find_picture_field(const std::vector<FieldInfo>& fields);

struct ContactSheet {
  Image image;
  std::vector<uint64_t> offsets;  // of the steps shown, within the episode
};

// Up to `frames` evenly spaced steps, each with its offset. Of a stack it shows the newest frame.
ContactSheet draw_contact_sheet(const Store& store, const Episode& episode, const FieldInfo& field,
                                uint64_t frames);

}  // namespace replaydb::cli
