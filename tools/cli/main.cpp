#include <replaydb/replaydb.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "api/episode_choice.h"
#include "commands.h"
#include "support/arguments.h"
#include "support/converter.h"
#include "support/output.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

enum ExitCode { kDone, kFailed, kBadUsage, kNotFound, kBusy, kDamaged, kNotConfirmed, kDiskFull };

constexpr const char* kMainFooter = R"(With the converter, replaydb-convert, which the Python package has:
  replaydb import ...          Make a store of a dataset or another library's buffer
  replaydb video ...           Write an episode as a video
  replaydb-convert export ...  Write the steps in a format other than .npy

Example:
  replaydb info runs/pong

Every command has --help and --json.
Exit codes: 0 done, 1 failed, 2 bad usage, 3 not found, 4 busy, 5 damaged,
6 not confirmed, 7 disk full.)";

template <class Kind>
bool is_a(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

ExitCode exit_code_of(const std::exception& error) {
  if (is_a<CLI::ParseError>(error) || is_a<std::invalid_argument>(error) || is_a<WhereError>(error))
    return kBadUsage;
  if (is_a<NotFoundError>(error) || is_a<std::out_of_range>(error)) return kNotFound;
  if (is_a<BusyError>(error)) return kBusy;
  if (is_a<CorruptError>(error)) return kDamaged;
  if (is_a<NotConfirmed>(error)) return kNotConfirmed;
  if (is_a<DiskFullError>(error)) return kDiskFull;
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  const int number = system != nullptr ? system->code().value() : 0;
  return number == ENOSPC || number == EDQUOT ? kDiskFull : kFailed;
}

// CLI11 would only say that a subcommand is required.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App* command = &app;
  std::string path = "replaydb";
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    path += " " + command->get_name();
  }
  const std::vector<std::string> unknown = command->remaining();
  std::string message = error.what();
  if (!unknown.empty() && command->get_require_subcommand_min() > 0) {
    message = fmt::format("there is no command '{}'", unknown.front());
  }
  return fmt::format("{}; see '{} --help'", message, path);
}

ExitCode run(const std::string& program, std::vector<std::string> words) {
  // --json belongs to the command, but people also put it first.
  if (words.size() > 2 && words.front() == "--json") {
    std::rotate(words.begin(), words.begin() + 1, std::ranges::find(words, "--"));
  }
  // This comes before catch_interrupts(), so that the converter inherits the caller's signal settings.
  if (!words.empty() && is_converter_command(words.front())) run_converter(program, words);
  catch_interrupts();

  CLI::App app("Look into a replay store, prune it, repair it and move its data.", "replaydb");
  app.set_version_flag("--version", "replaydb " + std::string(version()));
  app.require_subcommand(1);
  for (auto* add :
       {add_info, add_episodes, add_show, add_report, add_watch, add_prune, add_compact, add_checkpoint,
        add_clear, add_resize, add_verify, add_copy, add_merge, add_export, add_plan}) {
    add(app);
  }
  app.footer(kMainFooter);

  const bool bare = words.empty();
  join_sizes(words);
  std::ranges::reverse(words);  // as CLI11 takes them
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    if (bare) std::fputs(app.help().c_str(), stderr);
    if (!bare) print_notice(explain(app, error));
    return kBadUsage;
  }
  flush_output();
  return kDone;
}

}  // namespace
}  // namespace replaydb::cli

int main(int argc, char** argv) {
  using namespace replaydb::cli;
  try {
    return run(argv[0], {argv + 1, argv + argc});
  } catch (const Interrupted&) {
    return end_by_interrupt();
  } catch (const std::exception& error) {
    print_notice(error.what());
    return exit_code_of(error);
  }
}
