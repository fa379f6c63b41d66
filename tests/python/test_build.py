"""Configuring, and the rule of which folder may include which."""

import os
import re
import subprocess

from jobs import BIN, ROOT

FOLDERS = ["base", "comm", "state", "rng", "data", "store", "format", "transfer", "mpi"]
FOLDERS += ["checkpoint", "catalog", "tier", "run", "convert"]


def test_a_serial_hdf5_is_refused(tmp_path):
    serial = tmp_path / "serial"
    (serial / "include").mkdir(parents=True)
    (serial / "include/hdf5.h").touch()
    (serial / "include/H5pubconf.h").write_text('#define H5_VERSION "1.14.6"\n')
    (serial / "lib").mkdir()
    (serial / "lib/libhdf5.so").touch()
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DHDF5_ROOT={serial}"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode != 0
    assert "Relight needs a parallel one" in " ".join(refused.stderr.split())


def test_the_installed_commands_run(tmp_path):
    subprocess.run(["cmake", "--install", BIN.parent, "--prefix", tmp_path], check=True)
    for program in ("relight", "relight-requeue"):
        assert program in subprocess.check_output([tmp_path / "bin" / program, "--help"], text=True)
    assert (tmp_path / "bin/relight-bench").exists()
    assert (tmp_path / "share/relight/slurm/srun.sbatch").exists()


def test_a_folder_includes_only_those_before_it():
    for position, folder in enumerate(FOLDERS):
        for source in (ROOT / "src" / folder).iterdir():
            text = source.read_text()
            included = set(re.findall(r'#include "(\w+)/', text))
            assert included <= {"relight", *FOLDERS[: position + 1]}, source
            calls_mpi = re.search(r"\bMPI_[A-Z][a-z_]+\(", text)
            assert not calls_mpi or folder == "mpi", source


def test_a_user_who_may_not_install_is_told_the_one_command():
    system = "apt-get() { exit 9; }; sudo() { false; }; "
    system += "dpkg-query() { [[ $3 = fio ]] || echo installed; }"
    script = f"{system}\n{(ROOT / 'scripts/install-system-packages').read_text()}"
    nobody = 65534 if os.geteuid() == 0 else None
    told = subprocess.run(
        ["bash", "-c", script], user=nobody, cwd="/", capture_output=True, text=True
    )
    assert told.returncode == 1
    assert "  sudo apt-get install --no-install-recommends fio\n" in told.stderr
