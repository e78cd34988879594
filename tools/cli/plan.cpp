
#include <algorithm>
#include <bit>
#include <cmath>

#include "commands.h"
#include "platform/job_limits.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

// These are the library's promised bounds on its overhead, beyond the live data and beyond the memory budget.
constexpr double kDiskSlack = 1.15;
constexpr uint64_t kFixedOverhead = 32 * kMiB;

constexpr uint64_t kLargestDefaultBatchBytes = 64 * kMiB;
constexpr int64_t kStepsProbed = 20'000;
constexpr uint64_t kMaxThreads = 1024;

struct PlanArguments : Arguments {
  std::optional<uint64_t> capacity;
  uint64_t memory = Options().memory;
  std::vector<uint64_t> batch_sizes;
  std::vector<uint64_t> threads;
  double time = 0.3;
};

struct Needs {
  uint64_t capacity = 0;
  double stored_per_step = 0;
  double raw_per_step = 0;
  uint64_t stored_bytes = 0;
  uint64_t disk_bytes = 0;
  uint64_t disk_available = 0;  // includes what the store already takes
  uint64_t ram_bytes = 0;
  uint64_t in_ram_bytes = 0;
  uint64_t ram_available = platform::memory_limit_bytes();
};

struct Rate {
  uint64_t batch_size = 0;
  uint64_t threads = 0;
  double batches_per_second = 0;
};

struct Advice {
  uint64_t threads = 1;
  uint64_t memory = 0;
  bool all_cached = false;
};

uint64_t whole_bytes(double bytes) {
  if (bytes >= 0x1p62) throw std::invalid_argument("--capacity: so many steps would take exabytes");
  return static_cast<uint64_t>(std::llround(bytes));
}

Needs project_needs(const PlanArguments& args, const Info& store) {
  if (store.stats.steps == 0)
    throw EmptyError("a plan needs some steps to go by; run the trainer briefly first");
  if (!args.capacity && !store.capacity)
    throw std::invalid_argument("the store has no capacity; give --capacity");
  Needs needs;
  needs.capacity = args.capacity ? *args.capacity : *store.capacity;
  const auto steps = static_cast<double>(store.stats.steps);
  const auto capacity = static_cast<double>(needs.capacity);
  needs.stored_per_step = static_cast<double>(store.stats.live_bytes) / steps;
  needs.raw_per_step = static_cast<double>(store.stats.raw_bytes) / steps;
  needs.stored_bytes = whole_bytes(needs.stored_per_step * capacity);
  needs.disk_bytes = whole_bytes(kDiskSlack * needs.stored_per_step * capacity) + kFixedOverhead;
  needs.disk_available = std::filesystem::space(args.store).available + store.stats.disk_bytes;
  needs.ram_bytes = args.memory + kFixedOverhead;
  needs.in_ram_bytes = whole_bytes(needs.raw_per_step * capacity);
  return needs;
}

// A batch pads every step to its longest, so steps of variable size must be read to learn their sizes.
uint64_t largest_step_bytes(const std::string& path, const Info& described) {
  uint64_t largest = std::max<uint64_t>(step_bytes(described), 1);
  if (std::ranges::none_of(described.fields, is_variable)) return largest;
  const Store store = open_to_read(path, described);
  const auto steps = static_cast<int64_t>(store.size());
  for (int64_t position = 0; position < steps; position += 1 + steps / kStepsProbed) {
    check_interrupt();
    uint64_t bytes = 0;
    for (const Column& column : store.slice(position, position + 1).columns) bytes += column.values.bytes();
    largest = std::max(largest, bytes);
  }
  return largest;
}

std::vector<uint64_t> default_batch_sizes(const std::string& path, const Info& described) {
  const uint64_t most =
      std::max<uint64_t>(kLargestDefaultBatchBytes / largest_step_bytes(path, described), 1);
  if (most <= 32) return {std::bit_floor(most)};
  return {32, std::min<uint64_t>(256, most)};
}

std::vector<uint64_t> default_thread_counts() {
  const int cpus = platform::usable_cpus();
  std::vector<uint64_t> counts;
  for (int count = 1; count <= std::min(cpus, 16); count *= 2) counts.push_back(count);
  return counts;
}

double batches_per_second(const Store& store, uint64_t batch_size, double seconds) {
  const auto start = Clock::now();
  double batches = 0;
  do {
    check_interrupt();
    store.sample(static_cast<int64_t>(batch_size));
    ++batches;
  } while (seconds_since(start) < seconds);
  return batches / seconds_since(start);
}

std::vector<Rate> measure_rates(const PlanArguments& args, const Info& described) {
  const std::vector<uint64_t> sizes =
      args.batch_sizes.empty() ? default_batch_sizes(args.store, described) : args.batch_sizes;
  const std::vector<uint64_t> counts = args.threads.empty() ? default_thread_counts() : args.threads;
  ProgressBar bar("Measuring");
  std::vector<Rate> rates;
  for (const uint64_t threads : counts) {
    const Store store = Store::open(args.store, {.memory = args.memory,
                                                 .mode = Mode::read,
                                                 .priority_alpha = described.priority_alpha,
                                                 .threads = static_cast<int>(threads)});
    batches_per_second(store, std::ranges::max(sizes), args.time);  // warms the cache
    for (const uint64_t size : sizes) {
      bar.update(rates.size(), sizes.size() * counts.size());
      rates.push_back({size, threads, batches_per_second(store, size, args.time)});
    }
  }
  return rates;
}

Advice advise(const PlanArguments& args, const Needs& needs, std::vector<Rate> rates) {
  // Advise the fewest threads that come within a tenth of the best rate at the largest batch size.
  const uint64_t largest = std::ranges::max(rates, {}, &Rate::batch_size).batch_size;
  std::erase_if(rates, [&](const Rate& rate) { return rate.batch_size != largest; });
  const double best = std::ranges::max(rates, {}, &Rate::batches_per_second).batches_per_second;
  std::erase_if(rates, [&](const Rate& rate) { return rate.batches_per_second < 0.9 * best; });

  // Advise a budget that holds the whole store, if that leaves most of the job's memory to the trainer.
  const uint64_t whole = std::bit_ceil(needs.disk_bytes);
  const uint64_t spare = needs.ram_available / 4;
  const uint64_t asked = needs.ram_bytes <= needs.ram_available ? args.memory : std::min(args.memory, spare);
  const bool all_cached = whole <= std::max(asked, spare);
  return {std::ranges::min(rates, {}, &Rate::threads).threads, all_cached ? std::max(whole, asked) : asked,
          all_cached};
}

Json plan_json(const Info& store, const Needs& needs, const std::vector<Rate>& rates, const Advice& advice) {
  Json measured = Json::array();
  for (const Rate& rate : rates) {
    measured.push_back(
        {{"batch_size", rate.batch_size},
         {"threads", rate.threads},
         {"batches_per_second", rate.batches_per_second},
         {"steps_per_second", rate.batches_per_second * static_cast<double>(rate.batch_size)}});
  }
  return {{"capacity", needs.capacity},
          {"steps_measured", store.stats.steps},
          {"stored_bytes_per_step", needs.stored_per_step},
          {"raw_bytes_per_step", needs.raw_per_step},
          {"stored_bytes", needs.stored_bytes},
          {"disk_bytes", needs.disk_bytes},
          {"disk_available_bytes", needs.disk_available},
          {"ram_bytes", needs.ram_bytes},
          {"ram_available_bytes", needs.ram_available},
          {"in_ram_buffer_bytes", needs.in_ram_bytes},
          {"rates", measured},
          {"recommendation",
           {{"threads", advice.threads},
            {"memory_bytes", advice.memory},
            {"fits_memory", advice.all_cached},
            {"fits_disk", needs.disk_bytes <= needs.disk_available}}}};
}

void print_plan(const PlanArguments& args, const Info& store, const Needs& needs,
                const std::vector<Rate>& rates, const Advice& advice) {
  print_line(fmt::format("Going by {} of {} bytes each ({} raw), {} need:",
                         counted(store.stats.steps, "step"), format_count(whole_bytes(needs.stored_per_step)),
                         format_count(whole_bytes(needs.raw_per_step)), counted(needs.capacity, "step")));
  Table space("lrr");
  space.add({"", "disk", "RAM"});
  space.add({"replaydb, at most", format_size(needs.disk_bytes), format_size(needs.ram_bytes)});
  space.add({"an in-RAM buffer", "-", format_size(needs.in_ram_bytes)});
  Table speed("rrrr");
  speed.add({"batch", "threads", "batches/s", "steps/s"});
  for (const Rate& rate : rates) {
    speed.add({format_count(rate.batch_size), format_count(rate.threads),
               format_count(std::llround(rate.batches_per_second)),
               format_count(std::llround(rate.batches_per_second * static_cast<double>(rate.batch_size)))});
  }
  print_raw(fmt::format("\n{}\nSampling, measured with a budget of {}:\n\n{}\n", space.text(),
                        format_size(args.memory), speed.text()));
  print_line(fmt::format(R"(Recommended: capacity={}, memory="{}MiB", threads={})", needs.capacity,
                         (advice.memory + kMiB - 1) / kMiB, advice.threads));
  print_raw(advice.all_cached
                ? "That budget holds the whole store, so sampling will not wait for the disk.\n"
                : "The full store outgrows the budget, so sampling may be slower than measured here;\n"
                  "batches() reads ahead to hide that.\n");
  if (needs.ram_bytes > needs.ram_available) {
    print_line(
        fmt::format("This job may use only {} of RAM: take the recommended budget, or ask for more memory.",
                    format_size(needs.ram_available)));
  }
  if (needs.disk_bytes > needs.disk_available) {
    print_line(fmt::format("This disk has only {} for it: lower the capacity, or set max_disk.",
                           format_size(needs.disk_available)));
  }
}

void run_plan(const PlanArguments& args) {
  if (!args.threads.empty() && std::ranges::max(args.threads) > kMaxThreads) {
    throw std::invalid_argument(fmt::format("--threads: expected at most {}", kMaxThreads));
  }
  const Info store = info(args.store);
  const Needs needs = project_needs(args, store);
  const std::vector<Rate> rates = measure_rates(args, store);
  const Advice advice = advise(args, needs, rates);
  if (args.json) return print_json(plan_json(store, needs, rates, advice));
  print_plan(args, store, needs, rates, advice);
}

void add_count_list(CLI::App& command, const std::string& name, std::vector<uint64_t>& counts,
                    const char* help) {
  add_parsed(command, name, "N,N", help,
             [&counts](const std::string& text) { counts.push_back(parse_positive(text)); })
      ->delimiter(',')
      ->take_all();
}

}  // namespace

void add_plan(CLI::App& app) {
  auto [command, args] =
      add_command(app,
                  {"plan", "From a short run, the disk, RAM and speed to expect at full size",
                   "replaydb plan runs/pong --capacity 10M --time 100ms"},
                  run_plan);
  add_value(command, "--capacity", "N", args.capacity, parse_positive,
            "The steps to plan for (the store's capacity)");
  add_value(command, "--memory", "SIZE", args.memory, parse_size, "The RAM budget to measure with (256MiB)");
  add_count_list(command, "--batch-size", args.batch_sizes, "Batch sizes to measure (32,256)");
  add_count_list(command, "--threads", args.threads,
                 "Thread counts to measure (powers of two up to the CPUs)");
  add_value(command, "--time", "TIME", args.time, parse_duration, "For each measurement (300ms)");
}

}  // namespace replaydb::cli
