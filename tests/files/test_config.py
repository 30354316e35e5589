import pytest

from conformance import Limits, Size
from conformance.files.config import ConfiguredImplementation, find_config, read_config
from conformance.spec.errors import UsageError
from tests.support import CLEAR, WRONG_PORT

CONFIG = f"""
level = "quick"
seed = 3
targets = ["numpy"]

[[implementations]]
op = "{CLEAR}"
name = "acme"
source = "kernel.py:kernel"
limits = {{ reason = "one block", allow = {{ B = {{ max = 20 }} }}, without = ["columns"] }}
"""
ENTRY = "[[implementations]]\nop = 'a'\nname = 'b'\nsource = 'c:d'\n"
SPELLINGS = {
    "plain": CONFIG.encode(),
    "bom and crlf": CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CONFIG.encode("utf-16"),
    "other case": CONFIG.upper()
    .replace("KERNEL.PY:KERNEL", "kernel.py:kernel")
    .replace("ACME", "acme")
    .replace("B =", "b =")
    .encode(),
}


def test_a_vendor_joins_by_config_however_the_file_was_saved(cli):
    cli.kernel("assert len(accept_num) <= 20")
    runs = []
    for contents in SPELLINGS.values():
        (cli.folder / "conformance.toml").write_bytes(contents)
        runs.append([(r["impl"], r["case"], r["digest"]) for r in cli("run", CLEAR).expect(0, "acme").having("pass")])
    assert all(run == runs[0] for run in runs)


def test_short_forms_mean_the_same_as_long_ones(cli):
    short = """
        Targets = " Torch:CPU "
        modes = "Compiled"
        device = "Ascend910B"
        launcher = "env A='b c'"
        environment = {Level = 3, Note = " as typed "}
        limits = {reason = "r", allow = {dtype = "float16", B = {Multiple-Of = 8}}, without = "Giant"}
    """
    (implementation,) = read_config(cli.write("conformance.toml", ENTRY + short)).implementations
    assert implementation == ConfiguredImplementation(
        op="a",
        name="b",
        source="c:d",
        targets=["torch:cpu"],
        modes=["compiled"],
        device="Ascend910B",
        launcher=["env", "A=b c"],
        environment={"Level": "3", "Note": " as typed "},
        limits=Limits("r", {"dtype": ["float16"], "B": Size(multiple_of=8)}, ["giant"]),
    )


def test_pyproject_serves_from_a_subfolder(cli):
    cli.write("pyproject.toml", '[tool.conformance]\nrequired-targets = ["torch:cpu"]\nops = "mine"')
    (cli.folder / "sub").mkdir()
    config = find_config(cli.folder / "sub")
    assert (config.required_targets, config.op_paths) == (["torch:cpu"], [cli.folder / "mine"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tagrets = []", "unknown key 'tagrets'; did you mean 'targets'"),
        ("[[known_failures]]\npatern = 'x'", r"did you mean 'pattern'.*known_failures\[0\]"),
        ("[[known_failures]]\npattern = 'x'", "missing required field `reason`"),
        ("seed = '3'", "Expected `int.*got `str`.*seed"),
        ("seed = 1\nSeed = 2", "seed is given twice"),
        ("timeout = -1", "> 0.*timeout"),
        ("level = 'ful'", "did you mean 'full'"),
        ("format = 2\nnew_key = 1", "newer format 2"),
        ("seed = ", "Invalid value"),
        ("targets = [1]", r"Expected `str`, got `int`.*targets\[0\]"),
        ("file = 'other.toml'", "unknown key 'file'"),
        ("known_failures = [{pattern = ' ', reason = 'x'}]", "pattern is empty"),
        (f"{ENTRY}limits = {{reason = 'r', allow.B.mx = 1}}", "did you mean 'max'"),
        (f"{ENTRY}limits = {{reason = 'r', allow.B.max = 'many'}}", "allow.B: Expected `int`"),
        (f"{ENTRY}limits = {{reason = 'r', allow.B.multiple-of = 0}}", "multiple_of must be above zero"),
        ("targets = " + "[" * 3000 + "]" * 3000, "nested too deeply|nest"),
        (f"{ENTRY}tolerance.y.rtoll = 1", "did you mean 'rtol'"),
    ],
)
def test_a_mistake_is_named_with_its_file(cli, text, words):
    with pytest.raises(UsageError, match=f"conformance.toml: .*{words}"):
        read_config(cli.write("conformance.toml", text))


def test_a_missing_required_target_fails_the_run_or_else_the_merge(cli):
    cli.write("conformance.toml", 'required_targets = ["paddle:xpu:0"]\ntargets = ["numpy"]\nlevel = "quick"')
    cli("run", CLEAR).expect(2, "required target paddle:xpu:0 ran no kernel")
    cli("run", CLEAR, "--target", "numpy", "--json", "job.json").expect(0)
    cli("report", "job.json").expect(2, "required target paddle:xpu:0 ran no kernel")


def test_known_failures_are_excused_and_stale_ones_reported(cli):
    entry = '[[known_failures]]\npattern = "{}"\nreason = "ported so"\n'
    cli.write(
        "conformance.toml", entry.format("speculate_update_v3/*/numpy/*/values/draft_tokens") + entry.format("gone")
    )
    common = ("run", "speculate_update_v3", "--level", "quick", "--target", "numpy")
    known = cli(*common, "--impl", WRONG_PORT).expect(0, "KNOWN", "ported so", "'gone' (ported so) matches nothing")
    assert {result["output"] for result in known.having("xfail")} == {"draft_tokens"}
    assert len(cli(*common).expect(1, "now passes").having("xpass")) == 1
    for shard in (1, 2):
        cli(*common, "--shard", f"{shard}/2", "--json", f"{shard}.json").expect(0)
    cli("report", "1.json", "2.json").expect(1, "now passes")


def test_the_config_can_allow_a_floor_and_the_report_shows_it(cli):
    cli.write(
        "halve.py",
        """
        from conformance import In, Returned, float32, op

        @op
        def halve(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
            return x / 2

        def coarse(x):
            return (x / 2).round(3)
        """,
    )
    config = """
        ops = ["halve.py"]
        level = "quick"
        targets = ["numpy"]
        [[implementations]]
        op = "halve"
        name = "coarse"
        source = "halve.py:coarse"
        targets = ["numpy"]
        """
    cli.write("conformance.toml", config)
    cli("run").expect(1)
    cli.write("conformance.toml", config + "allowance.y.floor = 1e-3")
    cli("run").expect(0, "allows for a floor of 0.001")
    exact = cli.write("exact.py", "def halve(x):\n    return x / 2\n")
    cli("run", "--impl", f"{exact}:halve", "--reference", "numpy", "--reference-impl", "coarse").expect(0, "a floor of")
