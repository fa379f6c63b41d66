"""Signals in whole Python processes, each in a process group of its own."""

import subprocess
import sys
import textwrap

import pytest

import relight

PROGRAM = """
import multiprocessing, os, signal, subprocess, sys, time
import relight

def signal_the_job(number):
    # From another process and to all of the job's, as a scheduler does.
    subprocess.run(["kill", f"-{int(number)}", "--", f"-{os.getpid()}"], start_new_session=True)

def train(at_step_2, **options):
    run = relight.Run(sys.argv[1], **options).track(progress={})
    run.resume()
    after_resume(run)
    while run.step < 200:
        at_step_2(run) if run.step == 2 else time.sleep(0.01)
        if run.end_step().stop:
            break
    sys.exit(run.finish())

after_resume = lambda run: None
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
"""


def job(tmp_path, code):
    command = [sys.executable, "-c", PROGRAM + textwrap.dedent(code), tmp_path]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, start_new_session=True
    )


STOPS = {
    "a later handler": """
        after_resume = lambda _: signal.signal(signal.SIGTERM, lambda *_: print("heard", end=""))
        train(lambda _: signal_the_job(signal.SIGTERM))
    """,
    "control c": """
        stop = relight.Signals(stop=[signal.SIGINT])
        train(lambda _: (signal_the_job(signal.SIGINT), time.sleep(0.1)), signals=stop)
    """,
    "request_stop in a handler": """
        def after_resume(run):
            signal.signal(signal.SIGHUP, lambda *_: run.request_stop())
        train(lambda _: signal.raise_signal(signal.SIGHUP))
    """,
    "the workers of pytorch": """
        import torch
        def validate(_):
            for index, _ in enumerate(torch.utils.data.DataLoader(range(30), num_workers=2)):
                if index == 4:
                    signal_the_job(signal.SIGTERM)
                    time.sleep(0.3)
        train(validate)
    """,
    "a pool": """
        def validate(_):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                results = pool.map_async(time.sleep, [0.5] * 4)
                time.sleep(0.2)
                signal_the_job(signal.SIGTERM)
                results.get(30)
        train(validate)
    """,
}


@pytest.mark.parametrize("name", STOPS)
def test_the_job_saves_and_stops(tmp_path, name):
    done = job(tmp_path, STOPS[name])
    assert done.returncode == 75, done.stderr
    assert relight.find_checkpoint(tmp_path).name == "step-0000000003.h5"
    assert done.stdout == ("heard" if name == "a later handler" else "")


def test_a_second_control_c_interrupts(tmp_path):
    code = """
        def press_twice(_):
            for _ in range(2):
                signal.raise_signal(signal.SIGINT)
                print("pressed", flush=True)
                time.sleep(1.2)
        train(press_twice, signals=relight.Signals(stop=[signal.SIGINT]))
    """
    done = job(tmp_path, code)
    assert done.stdout == "pressed\n" and "KeyboardInterrupt" in done.stderr


def test_a_child_obeys_a_sigterm_that_is_meant_for_it(tmp_path):
    code = """
        def end_a_child(_):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
            child.start()
            child.terminate()
            child.join(30)
            print(child.exitcode, end="")
        train(end_a_child)
    """
    done = job(tmp_path, code)
    assert (done.returncode, done.stdout) == (0, "-15"), done.stderr
