"""A worker that is forked from the template is as good as one that is started afresh."""

import json
import os
import textwrap

import psutil
import pytest

from tests.support import CLEAR, wait_until

SCRIPT = """
    import json, os, sys
    import numpy as np
    import psutil
    import conformance

    def seen_by_a_kernel():
        def kernel(x):
            template = psutil.Process().parent().parent()
            facts = [template.pid, os.getcwd(), os.environ.get("STEP"), sys.path, np.random.rand()]
            json.dump(facts, open("seen.json", "w"))
            return x + 1

        conformance.check(kernel, {"x": np.arange(3)}, targets=["numpy"], reference=lambda x: x + 1)
        return json.load(open("seen.json"))

    first = seen_by_a_kernel()
    CHANGE
    print(json.dumps([first, seen_by_a_kernel()]))
"""


def before_and_after(cli, change, env=None):
    cli.write("script.py", SCRIPT.replace("CHANGE", change))
    done = cli.python("script.py", env=env)
    assert done.returncode == 0, done.stderr
    names = ("template", "folder", "variable", "path", "random")
    return [dict(zip(names, facts, strict=True)) for facts in json.loads(done.stdout)]


def test_a_worker_has_the_runners_folder_and_path_as_they_are_now(cli):
    first, second = before_and_after(cli, "os.mkdir('sub'); os.chdir('sub'); sys.path.append('/added')")
    assert first["template"] == second["template"]
    assert second["folder"] == str(cli.folder / "sub") and "/added" in set(second["path"]) - set(first["path"])
    wait_until(lambda: not psutil.pid_exists(first["template"]), seconds=10)


def test_two_workers_draw_other_random_numbers_although_numpy_was_seeded_before_the_fork(cli):
    cli.write("site/sitecustomize.py", "import numpy.random")
    first, second = before_and_after(cli, "", {**os.environ, "PYTHONPATH": str(cli.folder / "site")})
    assert first["template"] == second["template"] and first["random"] != second["random"]


def test_another_environment_gets_another_template(cli):
    first, second = before_and_after(cli, "os.environ['STEP'] = '2'")
    assert first["template"] != second["template"] and (first["variable"], second["variable"]) == (None, "2")


def test_a_template_that_was_killed_is_replaced(cli):
    first, second = before_and_after(cli, "(old := psutil.Process(first[0])).kill(); old.wait()")
    assert first["template"] != second["template"]


@pytest.mark.parametrize(("target", "draw"), [("torch:cpu", "torch.rand(1)"), ("paddle:cpu", "paddle.rand([1])")])
def test_two_workers_of_a_framework_draw_other_random_numbers(cli, target, draw):
    body = f"import {draw.partition('.')[0]}\nopen('draws', 'a').write(f'{{{draw}.item()}} ')\nos._exit(1)"
    cli.write("kernel.py", f"import os\ndef kernel(accept_num, seq_lens_decoder):\n{textwrap.indent(body, '    ')}")
    cli("run", CLEAR, "--impl", "kernel.py:kernel", "--target", target, "--level", "quick").expect(1)
    draws = (cli.folder / "draws").read_text().split()
    assert len(set(draws)) > len(draws) / 2 > 1
