"""Lanes to test with, and the global batches that plain counting says they give."""

import itertools
import random


class Shuffled:
    """The numbers from `first` on, through a shuffle buffer that is part of its state."""

    def __init__(self, first, count, room=20):
        self.end, self.room, self.produced = first + count, room, 0
        self.state = {"next": first, "buffer": [], "dice": random.Random(first)}

    def set_epoch(self, epoch):
        self.state["dice"].seed(self.end + epoch)

    def __iter__(self):
        state = self.state
        while state["next"] < self.end or state["buffer"]:
            if state["next"] < self.end:
                state["buffer"].append(state["next"])
                state["next"] += 1
                self.produced += 1
            if len(state["buffer"]) >= self.room or state["next"] == self.end:
                yield state["buffer"].pop(state["dice"].randrange(len(state["buffer"])))

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def counted_batches(make_lane, lanes, global_batch):
    """Through the epochs, each sorted. The places of a batch go to the lanes in turns."""
    for epoch in itertools.count():
        iterables = [make_lane(lane, lanes) for lane in range(lanes)]
        for iterable in iterables:
            getattr(iterable, "set_epoch", int)(epoch)
        places = itertools.chain.from_iterable(itertools.zip_longest(*iterables))
        while batch := list(itertools.islice(places, global_batch)):
            if samples := sorted(one for one in batch if one is not None):
                yield samples
