#include "support/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>

#include "support/text.h"

namespace replaydb::cli {
namespace {

constexpr int kPollMilliseconds = 20;

std::atomic<int> caught_signal = 0;

std::string read_answer() {
  std::string answer;
  for (char letter = 0; letter != '\n';) {
    check_interrupt();
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
    if (poll(&input, 1, kPollMilliseconds) <= 0) continue;
    if (read(STDIN_FILENO, &letter, 1) != 1) {
      std::fputc('\n', stderr);
      return {};
    }
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isspace(byte) == 0) answer += static_cast<char>(std::tolower(byte));
  }
  return answer;
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int number) { caught_signal = number; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);  // a write past `ulimit -f` then fails with a message
  set_interrupt_check(check_interrupt);
}

void check_interrupt() {
  if (caught_signal != 0) throw Interrupted();
}

int end_by_interrupt() {
  std::fflush(stdout);
  std::raise(caught_signal);
  return 128 + caught_signal;
}

void pause_for(double seconds) {
  const auto start = Clock::now();
  for (double left = seconds; left > 0;) {
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, kPollMilliseconds / 1e3)));
    check_interrupt();
    left = seconds - seconds_since(start);
  }
}

void confirm(const std::string& action) {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDERR_FILENO) == 0) {
    throw NotConfirmed("this would " + action + "; there is no terminal to ask on, so add --yes to go ahead");
  }
  std::fflush(stdout);
  std::fprintf(stderr, "This will %s. Go ahead? [y/N] ", printable(action).c_str());
  const std::string answer = read_answer();
  if (answer != "y" && answer != "yes") throw NotConfirmed("nothing was changed");
}

bool can_redraw(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

ProgressBar::ProgressBar(std::string label) : label_(std::move(label)), enabled_(can_redraw(STDERR_FILENO)) {}

ProgressBar::~ProgressBar() {
  if (drawn_) std::fputs("\r\033[K", stderr);
}

void ProgressBar::update(uint64_t done, uint64_t total) {
  check_interrupt();
  if (!enabled_ || (drawn_ && seconds_since(*drawn_) < 0.1)) return;
  drawn_ = Clock::now();

  constexpr size_t kCells = 30;
  const double share = std::min(1.0, static_cast<double>(done) / std::max(1.0, static_cast<double>(total)));
  const std::string filled(static_cast<size_t>(share * kCells), '#');
  std::string line = fmt::format("{} {:3.0f}% [{:.<{}}]", label_, 100 * share, filled, kCells);
  if (const double elapsed = seconds_since(start_); elapsed > 1 && share > 0) {
    const auto left = static_cast<uint64_t>(elapsed * (1 - share) / share);
    line += fmt::format(" {}:{:02} left", left / 60, left % 60);
  }
  std::fprintf(stderr, "\r%s\033[K", line.substr(0, terminal_columns() - 1).c_str());
}

Progress ProgressBar::callback() {
  return [this](uint64_t done, uint64_t total) { update(done, total); };
}

}  // namespace replaydb::cli
