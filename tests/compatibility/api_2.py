"""Uses what the second release added to the Python package. It must keep running as it is."""

from fractions import Fraction

import numpy as np

import relight


def deal(states, rank, world_size):
    return [item for state in states for item in state][rank::world_size]


relight.register_adapter(type=Fraction, to_state=str, from_state=lambda live, text: Fraction(text))
weights = np.zeros((4, 3), np.float32)
keep = relight.Keep(last=1, best=1, metric="loss")
run = relight.Run("run", keep=keep, save_on_improvement=True, config={"rate": 0.5})
run.track(
    weights=weights, progress={"ratio": Fraction(1, 3)}, seen=relight.PerRank([7], remap=deal)
)
run.resume(settings="new")
for loss in (0.5, 0.25, 0.75, 1.0):
    weights += 1
    run.report(loss=loss)
    if run.step == 2:
        run.request_stop()
    if run.end_step().stop:
        break
assert run.finish() == 75

with relight.open("run@best", framework="numpy", verify_slices=False) as file:
    assert isinstance(file, relight.CheckpointFile) and file.path.suffix == ".h5"
    assert (file.step, file.world_size) == (2, 1)
    assert (file.metrics, file.config) == ({"loss": 0.25}, {"rate": 0.5})
    assert {"weights", "progress", "seen"} <= file.keys() and file["seen"] == [[7]]
    tensor = file["weights"]
    assert isinstance(tensor, relight.LazyTensor) and tensor.name == "weights"
    assert (tensor.shape, tensor.dtype, tensor.ndim, tensor.size) == ((4, 3), "float32", 2, 12)
    assert tensor[1, :2].tolist() == [2, 2] and np.asarray(tensor).sum() == 24
file.close()
assert relight.load("run@2")["progress"] == {"ratio": Fraction(1, 3)}
