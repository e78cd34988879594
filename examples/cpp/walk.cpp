// Records a walk along a line, samples 3-step returns, and goes on from there when it is run again.
#include <replaydb/replaydb.h>

#include <iostream>

int main(int argc, char** argv) try {
  using replaydb::Value;
  const auto store =
      replaydb::Store::open(argc > 1 ? argv[1] : "runs/walk", {.capacity = 100'000, .seed = 0});
  for (int64_t t = 0; t < 1000; ++t) {
    const int64_t position = t % 10;
    store.add({Value::scalar("obs", position), Value::scalar("next_obs", position + 1),
               Value::scalar("reward", 1.0F), Value::scalar("terminated", position == 9)});
  }
  const replaydb::Batch batch = store.sample(32, {.n_step = 3, .gamma = 0.5});
  std::cout << "from " << batch["obs"].as<int64_t>()[0] << " the return is " << batch["reward"].as<float>()[0]
            << '\n';
  std::cout << store.checkpoint().steps << " steps stored\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
