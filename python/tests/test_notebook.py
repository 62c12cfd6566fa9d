import nbformat
from nbclient import NotebookClient
from support import ROOT


def test_the_example_runs_in_a_kernel_and_shows_its_progress():
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    check = (
        "print(table['brand'].tolist(), set(table['status']), table['tool_errors'].sum(), table['tool_calls'].min())"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(check + "\nprint(table['scores.short'].tolist())"))

    NotebookClient(notebook, kernel_name="python3", timeout=120).execute()

    assert notebook.cells[-1].outputs[0].text == "['Acme', 'Borealis', 'Cobalt'] {'completed'} 0 4\n[1, 1, 1]\n"
    shown = [output.get("data", {}).get("text/html", "") for cell in cells for output in cell.outputs]
    assert sum("<progress" in html for html in shown) == 1
