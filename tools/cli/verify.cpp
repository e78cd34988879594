#include "commands.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct VerifyArguments : DroppingArguments {
  bool quick = false;
  bool repair = false;
};

VerifyResult verify_with_bar(const VerifyArguments& args, bool dry_run) {
  ProgressBar bar(args.repair && !dry_run ? "Repairing" : "Verifying");
  return verify(args.store,
                {.full = !args.quick, .repair = args.repair, .dry_run = dry_run, .progress = bar.callback()});
}

std::string repair_loss(const VerifyResult& result) {
  std::string loss = counted(result.steps_damaged, "damaged step");
  for (const std::string& name : result.checkpoints_damaged)
    loss += fmt::format(" and checkpoint '{}'", name);
  return loss;
}

VerifyResult verify_if_confirmed(const VerifyArguments& args) {
  if (!args.repair || args.dry_run || args.yes) return verify_with_bar(args, args.repair && args.dry_run);
  VerifyResult preview = verify_with_bar(args, true);
  if (preview.problems.empty()) return preview;
  confirm("drop " + repair_loss(preview));
  return verify_with_bar(args, false);
}

void print_verdict(const VerifyArguments& args, const VerifyResult& result) {
  for (const std::string& problem : result.problems) print_line(problem);
  const bool loses = result.steps_damaged > 0 || !result.checkpoints_damaged.empty();
  if (result.problems.empty()) {
    print_line(fmt::format("No damage found in the records and {}.{}", counted(result.steps_checked, "step"),
                           args.quick ? " The other steps were not checked." : ""));
  } else if (result.repaired) {
    print_line(fmt::format("Repaired: dropped {}.", loses ? repair_loss(result) : "nothing"));
  } else if (!args.quick && (!args.repair || args.dry_run) && loses) {
    print_line(fmt::format("A repair would drop {}.", repair_loss(result)));
  }
}

void run_verify(const VerifyArguments& args) {
  try {
    if (args.repair) refuse_live_writer(args, info(args.store));
  } catch (const CorruptError&) {
    print_notice("the store does not open as it is");  // verify() refuses a writer too, only later
  }
  const VerifyResult result = verify_if_confirmed(args);
  if (args.json) {
    print_json({{"ok", result.problems.empty()},
                {"full", !args.quick},
                {"dry_run", args.dry_run},
                {"repaired", result.repaired},
                {"steps_checked", result.steps_checked},
                {"steps_damaged", result.steps_damaged},
                {"checkpoints_damaged", result.checkpoints_damaged},
                {"problems", result.problems}});
  } else {
    print_verdict(args, result);
  }
  if (result.problems.empty() || result.repaired) return;
  const char* remedy = args.repair && !args.dry_run ? " beyond repair; go back to a copy"
                                                    : "; 'replaydb verify --repair' drops only the damage";
  throw CorruptError(fmt::format("'{}' is damaged{}", args.store, remedy));
}

}  // namespace

void add_verify(CLI::App& app) {
  auto [command, args] = add_command(
      app, {"verify", "Look for damage, and with --repair drop it", "replaydb verify runs/pong"}, run_verify);
  auto* full = command.add_flag("--full")->description("Check every checksum, which is the default");
  auto* repair = command.add_flag("--repair", args.repair, "Drop what is damaged, and say what");
  command.add_flag("--quick", args.quick, "Check only the records and some steps")->excludes(full, repair);
}

}  // namespace replaydb::cli
