#pragma once

#include <replaydb/units.h>

#include <CLI/CLI.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.h"

// Declares the commands' shared options and parses their values, on the main thread.
namespace replaydb::cli {

struct Arguments {
  std::string store;
  bool json = false;
};

// The arguments of the commands that drop data.
struct DroppingArguments : Arguments {
  bool dry_run = false;
  bool yes = false;
};

struct Usage {
  const char* name;
  const char* summary;
  const char* example;
};

// Adds a subcommand with --help and --json.
CLI::App& add_bare_command(CLI::App& parent, const Usage& usage, bool& json);
void add_dropping_flags(CLI::App& command, DroppingArguments& arguments);

template <class Args>
struct Command {
  CLI::App& app;
  Args& args;
};

// Adds a subcommand that takes a STORE and calls `run`. The subcommand owns the arguments.
template <class Args>
Command<Args> add_command(CLI::App& parent, const Usage& usage, void (*run)(const Args&)) {
  auto args = std::make_shared<Args>();
  CLI::App& app = add_bare_command(parent, usage, args->json);
  app.add_option("STORE", args->store, "The store's directory")->required()->type_name("");
  if constexpr (std::is_base_of_v<DroppingArguments, Args>) add_dropping_flags(app, *args);
  app.callback([args, run] { run(*args); });
  return {app, *args};
}

// What `take` throws as std::invalid_argument becomes a usage error that names the option.
CLI::Option* add_parsed(CLI::App& command, const std::string& name, const char* placeholder, const char* help,
                        std::function<void(const std::string&)> take);

template <class Target, class Parse>
CLI::Option* add_value(CLI::App& command, const std::string& name, const char* placeholder, Target& target,
                       Parse parse, const char* help) {
  return add_parsed(command, name, placeholder, help,
                    [&target, parse](const std::string& text) { target = parse(text); });
}

// Adds an option that may be given many times.
CLI::Option* add_names(CLI::App& command, const std::string& name, std::vector<std::string>& target,
                       const char* help);
CLI::Option* add_checkpoint_option(CLI::App& command, std::optional<std::string>& target, const char* help);

std::string parse_text(std::string_view text);
uint64_t parse_positive(std::string_view text);

// Makes one word of an unquoted "10 GiB".
void join_sizes(std::vector<std::string>& words);

}  // namespace replaydb::cli
