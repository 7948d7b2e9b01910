"""Running a notebook through papermill, in this very environment."""

import logging
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from rewardlab.errors import InputError, unknown
from rewardlab.storage.writing import write_text

MAIN_JOB = ("train", "explore", "compare", "export", "figures")
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the notebooks inside the package; a checkout has them beside it.
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"


class NotebookError(RuntimeError):
    """A notebook failed for a reason other than its input."""


def find_notebook(name: str) -> Path:
    """One of rewardlab's notebooks by name, or any notebook by path."""
    known = {path.stem: path for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    if name.endswith(".ipynb"):
        return Path(name)
    if name not in known:
        raise unknown("notebook", name, known)
    return known[name]


def execute(
    notebook: Path, parameters: Mapping[str, Any], target: Path, progress: TextIO = sys.stderr
) -> None:
    """Run a notebook and save it at `target`. After a failure, `target` is as it was."""
    import nbformat
    import papermill
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="rewardlab-") as folder:
        # papermill puts paths through str.format, so it only ever sees plain ones.
        source, result = Path(folder, "source.ipynb"), Path(folder, "result.ipynb")
        source.write_bytes(notebook.read_bytes())
        # With no folders to search, "python3" is this interpreter. Sockets cannot race for a port.
        sockets = {"transport": "ipc", "ip": str(Path(folder, "kernel"))} if os.name == "posix" else {}
        kernel = AsyncKernelManager(
            kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **sockets
        )
        try:
            executed = papermill.execute_notebook(
                source,
                result,
                dict(parameters),
                kernel_name="python3",
                language="python",
                km=kernel,
                progress_bar=False,
                stderr_file=progress,
                request_save_on_cell_execute=False,
                store_widget_state=False,
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == InputError.__name__:
                raise InputError(error.evalue) from None
            raise NotebookError(f"{notebook.name} failed:\n" + "\n".join(error.traceback)) from None
        finally:
            if kernel.has_kernel:
                from jupyter_core.utils import run_sync

                run_sync(kernel.shutdown_kernel)(now=True)
    code = [cell for cell in executed.cells if cell.cell_type == "code"]
    if any(cell.execution_count is None and cell.source.strip() for cell in code):
        raise NotebookError(f"{notebook.name} stopped before its last cell.")
    for cell in code:
        cell.outputs = _for_reading(cell.outputs)
    executed.metadata.pop("papermill", None)
    write_text(target, nbformat.writes(executed))


def _for_reading(outputs: list[Any]) -> list[Any]:
    """Drop progress bars, and widgets that would be dead without a kernel; their static views stay."""
    for output in outputs:
        if "text/html" in output.get("data", {}):
            output.data.pop("application/vnd.jupyter.widget-view+json", None)
    return [
        output
        for output in outputs
        if not (output.get("name") == "stderr" and (output.text.startswith("\r") or not output.text.strip()))
    ]
