#include "base/fail.h"
#include "bindings.h"

namespace replaydb::python {
namespace {

// The Python layer has made each a str, an int of 64 bits or a float.
Clause::Operand operand_of(nb::handle value) {
  if (PyUnicode_Check(value.ptr())) {
    const nb::bytes text = encode_text(value);
    return std::string(text.c_str(), text.size());
  }
  if (PyFloat_Check(value.ptr())) return nb::cast<double>(value);
  int64_t small = 0;
  return nb::try_cast(value, small) ? Clause::Operand(small) : nb::cast<uint64_t>(value);
}

}  // namespace

void bind_views(nb::module_& module, nb::class_<Store, Sampler>& store) {
  using namespace nb::literals;
  using Clauses = std::vector<std::tuple<std::string, std::string, nb::list>>;

  nb::class_<Episode>(module, "Episode")
      .def_ro("first_id", &Episode::first_id)
      .def_ro("last_id", &Episode::last_id)
      .def_ro("length", &Episode::length)
      .def_ro("complete", &Episode::complete)
      .def_ro("stream", &Episode::stream)
      .def_ro("total_reward", &Episode::total_reward);

  store.def("next_episode", &Store::next_episode, "previous"_a.none(), Released())
      .def("drop_episodes", [](const Store& self, const Vector<int64_t>& ids) {
        return without_gil([&] { return self.drop_episodes(span_of(ids)); });
      });

  nb::class_<View, Sampler>(module, "View")
      .def("next_episode", &View::next_episode, "previous"_a.none(), Released())
      .def("episode_ids", [](const View& self) { return self.options().episodes; }, Released());

  store.def(
      "view",
      [](const Store& self, const Clauses& where, std::optional<std::vector<int64_t>> episodes) {
        ViewOptions options{.episodes = std::move(episodes)};
        for (const auto& [field, test, operands] : where) {
          Clause& clause = options.where.emplace_back(Clause{field, parse_operator(test)});
          for (const nb::handle operand : operands) clause.operands.push_back(operand_of(operand));
        }
        return without_gil([&] { return self.view(std::move(options)); });
      },
      "where"_a, "episodes"_a.none());
}

}  // namespace replaydb::python
