"""Copies the licenses of the libraries that go into the wheel, from their conda packages."""

import json
import shutil
import sys
from pathlib import Path

BUNDLED = ["hdf5", "libaec", "libdeflate", "zlib", "nlohmann_json", "xxhash", "cli11", "nanobind"]


def main(prefix: Path, notices: Path) -> None:
    records = [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]
    by_name = {record["name"]: record for record in records}
    for name in BUNDLED:
        shutil.copytree(
            Path(by_name[name]["extracted_package_dir"], "info/licenses"), notices / name
        )
    shutil.copytree(prefix / "share/licenses/gcc", notices / "gcc")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
