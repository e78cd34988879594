#include "support/arguments.h"

#include <fmt/format.h>

namespace replaydb::cli {
namespace {

bool is_size_unit(const std::string& word) {
  if (!word.ends_with('B') && !word.ends_with('b')) return false;
  try {
    return std::isalpha(static_cast<unsigned char>(word.front())) != 0 && parse_size("1" + word) > 0;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

}  // namespace

CLI::App& add_bare_command(CLI::App& parent, const Usage& usage, bool& json) {
  CLI::App& command = *parent.add_subcommand(usage.name, usage.summary);
  command.footer(std::string("Example:\n  ") + usage.example);
  command.add_flag_callback("--json", [&json] { json = true; }, "Print the result as JSON");
  return command;
}

void add_dropping_flags(CLI::App& command, DroppingArguments& arguments) {
  command.add_flag("-n,--dry-run", arguments.dry_run, "Say what would be dropped, and change nothing");
  command.add_flag("-y,--yes", arguments.yes, "Do not ask; needed where there is no terminal");
}

CLI::Option* add_parsed(CLI::App& command, const std::string& name, const char* placeholder, const char* help,
                        std::function<void(const std::string&)> take) {
  const auto take_all = [name, take = std::move(take)](const CLI::results_t& texts) {
    try {
      for (const std::string& text : texts) take(text);
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(name, error.what());
    }
    return true;
  };
  return command.add_option(name, CLI::callback_t(take_all), help)->type_name(placeholder);
}

CLI::Option* add_names(CLI::App& command, const std::string& name, std::vector<std::string>& target,
                       const char* help) {
  const auto append = [&target](const std::string& text) { target.push_back(text); };
  return add_parsed(command, name, "NAME", help, append)->take_all();
}

CLI::Option* add_checkpoint_option(CLI::App& command, std::optional<std::string>& target, const char* help) {
  return add_value(command, "--checkpoint", "NAME", target, parse_text, help);
}

std::string parse_text(std::string_view text) {
  if (text.empty()) throw std::invalid_argument("expected some text, got none");
  return std::string(text);
}

uint64_t parse_positive(std::string_view text) {
  const uint64_t count = parse_count(text);
  if (count == 0) throw std::invalid_argument(fmt::format("expected at least 1, got '{}'", text));
  return count;
}

void join_sizes(std::vector<std::string>& words) {
  for (size_t i = 0; i + 2 < words.size(); ++i) {
    const bool takes_size = words[i] == "--max-size" || words[i] == "--memory";
    const std::string& number = words[i + 1];
    if (!takes_size || number.empty() || std::isdigit(static_cast<unsigned char>(number.back())) == 0)
      continue;
    if (!is_size_unit(words[i + 2])) continue;
    words[i + 1] += " " + words[i + 2];
    words.erase(words.begin() + static_cast<ptrdiff_t>(i) + 2);
  }
}

}  // namespace replaydb::cli
