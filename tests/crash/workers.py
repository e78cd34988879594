"""What the children of multiprocessing run. Spawned ones import it, so it stays light."""

from crash import steps


def sample(store, link):
    link.send(steps.keys_of(store))
    link.recv()
    link.send((steps.keys_of(store), steps.check(store.sample(32))))


def add_and_return(store, lane):
    store.extend(steps.make(range(lane * steps.LANE, lane * steps.LANE + 3)))


def draw(store):
    return steps.check(store.sample(32))
