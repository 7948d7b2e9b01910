"""A whole small job, and the faults that can befall it, for real child processes to run."""

import multiprocessing
import os
import resource
import signal
import sys
from itertools import count

import rewardlab as rl
from tests.helpers import good_and_bad

# Children fork from a server that has already imported these, so each starts at once.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "rewardlab.reward.train",
        "rewardlab.reward.neural.kind",
        "transformers.models.bert.modeling_bert",
        "torch._dynamo",
    ]
)


def job(out, gamma=0.9):
    corpus = good_and_bad(10)
    model = rl.train(corpus, out=out, encoder="scratch", max_epochs=1, dropout=0.1)
    model.score(corpus).save(out / "scores")
    rl.export_returns(rl.Scores.load(out), out / "returns.csv", gamma=gamma)


def files_in(folder):
    found = (
        path
        for path in folder.rglob("*")
        if path.is_file() and not path.name.startswith((".lock", ".partial"))
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def in_child(action, *arguments, fault=None):
    """The exit status, and the message of an InputError. `fault` is a function here, and its arguments."""
    ours, theirs = CONTEXT.Pipe()
    child = CONTEXT.Process(target=_run, args=(action, arguments, fault, theirs))
    child.start()
    child.join()
    return child.exitcode, ours.recv() if ours.poll() else ""


def _run(action, arguments, fault, pipe):
    sys.stderr = open(os.devnull, "w") if fault else sys.stderr  # noqa: SIM115
    if fault:
        fault[0](*fault[1:])
    try:
        action(*arguments)
    except rl.InputError as error:
        pipe.send(str(error))


def at_change(number, signal_number=signal.SIGKILL):
    """Only a rename or a removal changes what a reader can see, so these are all the moments that differ."""
    seen = count()

    def hook(event, arguments):
        if event in ("os.rename", "shutil.rmtree") and next(seen) == number:
            os.kill(os.getpid(), signal_number)

    sys.addaudithook(hook)


def disk_full(size, dies=False):
    """The kernel refuses to write past this size, or kills the process in the middle of that write."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if dies else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def as_nobody():
    if os.getuid() == 0:  # who may write anywhere
        os.setuid(65534)
