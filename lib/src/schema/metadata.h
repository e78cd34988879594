#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// A store's metadata is the text of a JSON object. It is never parsed into a tree, which would take many
// times the memory, and would lose the order of keys and the digits of long numbers.
namespace replaydb {

inline constexpr std::string_view kNoMetadata = "{}";
inline constexpr size_t kMaxMetadataBytes = size_t{1} << 20;
inline constexpr size_t kMaxMetadataDepth = 64;

// Returns the text without white space. Throws std::invalid_argument unless it is an object within the
// limits.
std::string compact_metadata(std::string_view json);

// Finds and owns the metadata on which several stores agree. Objects are compared key by key, and all other
// values as a whole. One thread at a time.
class CommonMetadata {
 public:
  void add(std::string_view compact_json);

  [[nodiscard]] const std::string& json() const { return json_; }  // in the first store's key order
  [[nodiscard]] std::vector<std::string> left_out() const { return {left_out_.begin(), left_out_.end()}; }

 private:
  std::string intersect(std::string_view ours, std::string_view theirs);
  void leave_out(const std::string& key);

  std::string json_;
  std::vector<std::string> path_;  // the keys that lead to the objects which are being compared
  std::set<std::string> left_out_;
  size_t left_out_bytes_ = 0;
};

}  // namespace replaydb
