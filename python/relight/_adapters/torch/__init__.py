"""PyTorch's adapters. They are imported only once the program has imported that."""

from . import (
    gradients,
    loaders,
    mesh_random,
    modules,
    optimizers,
    process,
    schedulers,
    steps,
    tensors,
    untracked,
)


def register() -> None:
    for module in (process, tensors, modules, optimizers, schedulers, loaders):
        module.register()
    steps.watch_optimizers()
    gradients.register()
    mesh_random.register()
    untracked.register()
