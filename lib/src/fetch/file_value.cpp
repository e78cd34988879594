#include "fetch/file_value.h"

#include "fetch/cache.h"

namespace replaydb {

FileValue::~FileValue() {
  if (cache) cache->release(*this);
}

void fail_check(const FileValue& value, std::string_view what) {
  const char* kind = value.key.kind == Kind::overlay ? "overlay" : "segment";
  throw ValueCheckError(fmt::format("{} {}: {}", kind, value.key.serial, what), value);
}

}  // namespace replaydb
