#pragma once

#include <CLI/CLI.hpp>

// Each function adds its subcommand, which runs on the main thread once the arguments are parsed, and fails
// by throwing.
namespace replaydb::cli {

void add_info(CLI::App& app);
void add_episodes(CLI::App& app);
void add_show(CLI::App& app);
void add_report(CLI::App& app);
void add_watch(CLI::App& app);
void add_prune(CLI::App& app);
void add_compact(CLI::App& app);
void add_checkpoint(CLI::App& app);
void add_clear(CLI::App& app);
void add_resize(CLI::App& app);
void add_verify(CLI::App& app);
void add_copy(CLI::App& app);
void add_merge(CLI::App& app);
void add_export(CLI::App& app);
void add_plan(CLI::App& app);

}  // namespace replaydb::cli
