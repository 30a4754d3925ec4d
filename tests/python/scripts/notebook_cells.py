"""Runs the cells of cells.ipy in a Jupyter kernel, and prints what each one shows."""

import os
from pathlib import Path

from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

HERE = Path(__file__).parent
os.environ["PYTHONPATH"] += os.pathsep + str(HERE)
cells = [cell.split("\n", 1) for cell in (HERE / "cells.ipy").read_text().split("# %% ")[1:]]
notebook = new_notebook(cells=[new_code_cell(source) for _, source in cells])
NotebookClient(notebook, allow_errors=True, startup_timeout=100).execute()
for (title, _), cell in zip(cells, notebook.cells):
    for output in cell.outputs:
        if output.output_type == "error":
            print(f"{title}: RAISED {output.ename}: {output.evalue}")
        elif output.output_type == "execute_result":
            print(f"{title}:", output.data["text/plain"].replace("\n", " "))
