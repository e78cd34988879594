// Makes calls on a store, or does the same work on plain vectors, for sweep/native.py to time.
//
// usage: sweep_native DIRECTORY FLOATS STEPS
// Each line of input is "store|vectors CALL STEPS REPEATS", and is answered when the calls are done.
#include <algorithm>
#include <array>
#include <iostream>
#include <random>

#include "replaydb/replaydb.h"

namespace {

constexpr std::array<const char*, 4> kNames = {"obs", "action", "reward", "next_obs"};

// A ring of steps with one vector for each field.
struct Ring {
  Ring(int64_t floats, int64_t capacity) : widths{floats, 6, 1, floats}, steps(capacity) {
    for (size_t field = 0; field < widths.size(); ++field) values[field].resize(steps * widths[field]);
  }

  float* at(size_t field, int64_t step) { return &values[field][step * widths[field]]; }
  // Returns the first of the next `count` steps.
  int64_t advance(int64_t count) {
    if (head + count > steps) head = 0;
    head += count;
    return head - count;
  }
  void copy_from(Ring& source, int64_t from, int64_t to, int64_t count) {
    for (size_t field = 0; field < widths.size(); ++field)
      std::copy_n(source.at(field, from), count * widths[field], at(field, to));
  }

  std::array<int64_t, kNames.size()> widths;
  int64_t steps;
  int64_t head = 0;
  std::array<std::vector<float>, kNames.size()> values;
};

void add_next(const replaydb::Store& store, Ring& source, int64_t count) {
  const int64_t first = source.advance(count);
  std::array<std::array<int64_t, 2>, kNames.size()> shapes{};
  std::array<replaydb::Value, kNames.size()> values;
  for (size_t field = 0; field < values.size(); ++field) {
    shapes[field] = {count, source.widths[field]};
    values[field] = {.name = kNames[field],
                     .dtype = replaydb::DType::float32,
                     .data = source.at(field, first),
                     .shape = std::span(shapes[field]).subspan(count == 1 ? 1 : 0)};
  }
  if (count == 1) {
    store.add(values);
  } else {
    store.extend(values);
  }
}

void serve(const std::string& directory, int64_t floats, int64_t steps) {
  std::mt19937_64 random(std::random_device{}());
  Ring source(floats, steps);
  for (std::vector<float>& field : source.values)
    std::ranges::generate(field, [&] { return std::generate_canonical<float, 24>(random); });
  std::copy_n(source.at(0, 1), (steps - 1) * floats, source.at(3, 0));
  Ring vectors = source;
  Ring batch(floats, 8192);
  const auto store = replaydb::Store::open(directory, {.capacity = steps});
  add_next(store, source, steps);

  std::string side;
  std::string call;
  for (int64_t count = 0, repeats = 0; std::cin >> side >> call >> count >> repeats; std::cout << '\n') {
    const bool ours = side == "store";
    const bool samples = call == "sample";
    if (call == "flush") store.flush();
    for (int64_t i = 0; i < repeats && count > 0; ++i) {
      if (ours && samples) {
        store.sample(count);
      } else if (ours) {
        add_next(store, source, count);
      } else if (samples) {
        for (int64_t row = 0; row < count; ++row)
          batch.copy_from(vectors, static_cast<int64_t>(random() >> 1) % steps, row, 1);
      } else {
        vectors.copy_from(source, source.advance(count), vectors.advance(count), count);
      }
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) return 2;
  try {
    serve(arguments[1], std::stoll(arguments[2]), std::stoll(arguments[3]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
