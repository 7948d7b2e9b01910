"""Running a notebook through papermill, in this very environment."""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, TextIO

from rewardlab.errors import InputError, NothingToLearn, unknown
from rewardlab.files.writing import write_text
from rewardlab.progress import IN_TERMINAL
from rewardlab.runs.parameters import NOTEBOOKS, defaults_of, with_values

MAIN_JOB = ("train", "explore", "compare", "export", "figures")
_MAX_SOCKET_FOLDER = 85  # bytes; a socket's whole path may have about 100
_OPTIONS = {"kernel_name": "python3", "language": "python", "progress_bar": False}
_OPTIONS |= {"request_save_on_cell_execute": False, "store_widget_state": False}


class NotebookError(RuntimeError):
    """A notebook failed for a reason other than its input."""


def find_notebook(name: str) -> Path:
    """One of rewardlab's notebooks by name, or any notebook by path."""
    known = {path.stem: path for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    if name.endswith(".ipynb"):
        return Path(name)
    if name not in known:
        raise unknown("notebook", name, known)
    copies = (Path(folder, known[name].name) for folder in (".", "notebooks"))
    for copy in (one for one in copies if one.is_file() and one.read_bytes() != known[name].read_bytes()):
        print(f"Running rewardlab's own {name} notebook. To run yours: rewardlab run {copy}", file=sys.stderr)
    return known[name]


def execute(notebook: Path, parameters: dict[str, Any], target: Path, progress: TextIO = sys.stderr) -> None:
    """Run a notebook and save it at `target`, in a run's folder. After a failure, `target` is as it was."""
    import nbformat
    import papermill
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from jupyter_core.utils import run_sync
    from nbclient.exceptions import DeadKernelError

    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="rewardlab-") as folder:
        # papermill puts paths through str.format, so it only ever sees plain ones.
        source = Path(folder, "source.ipynb")
        result = Path(folder, "result.ipynb")
        source.write_bytes(notebook.read_bytes())
        # With no folders to search, "python3" is this interpreter. Sockets cannot race for a port.
        has_sockets = os.name == "posix" and len(os.fsencode(folder)) < _MAX_SOCKET_FOLDER
        sockets = {"transport": "ipc", "ip": str(Path(folder, "kernel"))} if has_sockets else {}
        specs = KernelSpecManager(kernel_dirs=[])
        kernel = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs, **sockets)
        assert kernel.kernel_spec
        kernel.kernel_spec.env[IN_TERMINAL] = "1"
        try:
            executed = papermill.execute_notebook(
                source, result, parameters, km=kernel, stderr_file=progress, **_OPTIONS
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in (InputError.__name__, NothingToLearn.__name__):
                raise InputError(error.evalue) from None
            raise NotebookError(f"{notebook.name} failed:\n" + "\n".join(error.traceback)) from None
        except DeadKernelError:
            raise NotebookError(
                f"The kernel died in {notebook.name}, as it does when memory runs out. Free some, "
                "or use less data, and run the same command to go on."
            ) from None
        finally:
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)
    code = [cell for cell in executed.cells if cell.cell_type == "code"]
    has_exited = any(output.get("ename") == "SystemExit" for cell in code for output in cell.outputs)
    if has_exited or any(cell.execution_count is None and cell.source.strip() for cell in code):
        raise NotebookError(f"{notebook.name} stopped before its last cell ended.")
    for cell in code:
        cell.outputs = _for_reading(cell.outputs)
        if "parameters" in cell.metadata.get("tags", ()):
            # In the cell that people edit, so that no later one overrides them. The run is the folder above.
            reads_data = {"fields", "slots"} & defaults_of(notebook).keys() or notebook.stem not in MAIN_JOB
            values = parameters | {"out": ".."} | ({} if reads_data else {"data": ""})
            cell.source = with_values(cell.source, values)
    executed.cells = [c for c in executed.cells if "injected-parameters" not in c.metadata.get("tags", ())]
    executed.metadata.pop("papermill", None)
    write_text(target, nbformat.writes(executed))


def _for_reading(outputs: list[Any]) -> list[Any]:
    """Drop progress bars, and widgets that would be dead without a kernel; their static views stay."""
    kept: list[Any] = []
    for output in outputs:
        if kept and output.get("name") == kept[-1].get("name") == "stderr":
            kept[-1].text += output.text  # a line may arrive in pieces
        elif "application/vnd.jupyter.widget-view+json" not in output.get("data", {}):
            kept.append(output)
    for output in (output for output in kept if output.get("name") == "stderr"):
        lines = [line for line in output.text.split("\n") if line.strip() and "\r" not in line]
        # Notes go to stderr, which a notebook would show as an error.
        output.update(name="stdout", text="".join(f"{line}\n" for line in lines))
    return [output for output in kept if output.get("text") != ""]
