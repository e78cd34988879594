#include "snapshot/open_store.h"

#include <algorithm>

namespace replaydb {
namespace {

struct OpenStores {
  Mutex mutex{LockRank::unranked};
  std::vector<std::weak_ptr<OpenStore>> all GUARDED_BY(mutex);
};

OpenStores& open_stores() {
  static auto* stores = new OpenStores;  // never destroyed: handles may close during exit
  return *stores;
}

}  // namespace

std::shared_ptr<OpenStore> OpenStore::of(const Path& directory, uint64_t store_id) {
  File opened(directory, platform::kOpenOnlyToFollow);
  OpenStores& stores = open_stores();
  const Lock lock(stores.mutex);
  std::erase_if(stores.all, [](const auto& known) { return known.expired(); });
  for (const auto& known : stores.all) {
    auto store = known.lock();
    if (store && store->store_id_ == store_id && store->directory_.is_same_file(opened)) return store;
  }
  auto store = std::make_shared<OpenStore>(std::move(opened), store_id);
  stores.all.push_back(store);
  return store;
}

void OpenStore::before_fork() { open_stores().mutex.lock(); }

void OpenStore::after_fork(bool in_child) {
  if (in_child) open_stores().all.clear();
  open_stores().mutex.unlock();
}

}  // namespace replaydb
