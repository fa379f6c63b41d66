"""Large values, as format version 2 stores them. Never change it.

`format_2.py write FILE` made format_2/large.h5, and `format_2.py check FILE` must pass for ever.
"""

import sys

import relight

command, path = sys.argv[1:]
shared = {"bytes": bytes(range(256)) * 256, "floats": [number / 4 for number in range(8192)]}
own = {"integers": list(range(-4096, 4096))}
if command == "write":
    relight.save(path, {"shared": shared, "own": relight.PerRank(own)})
loaded_shared, loaded_own = {}, {}
relight.load(path, {"shared": loaded_shared, "own": relight.PerRank(loaded_own)})
assert repr((loaded_shared, loaded_own)) == repr((shared, own))
