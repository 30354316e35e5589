"""A sample of each released format still opens. Add samples for new formats, and never regenerate these."""

import shutil

import numpy as np
import pytest

from conformance.files.config import read_config
from conformance.files.files import replacing
from conformance.files.recording import Recording
from conformance.files.tensors import read_call, to_safetensors
from conformance.spec.dtypes import same_bits
from tests.support import CLEAR, DATA, WRONG_PORT

FORMAT_1 = DATA / "format-1"


def test_a_bundle_of_format_1_replays(cli):
    cli("replay", FORMAT_1 / "bundle", "--impl", WRONG_PORT).expect(1, "draft_tokens")
    cli("replay", FORMAT_1 / "bundle", "--impl", "reference").expect(0)


def test_a_bundle_of_format_1_replays_with_its_stored_rules(cli):
    """The fault is smaller than the default limit for float32, so only the stored limit can show it."""
    shutil.copytree(FORMAT_1 / "rules", cli.folder, dirs_exist_ok=True)
    assert (cli.folder / "bundle/rules.safetensors").is_file()
    cli("replay", "bundle").expect(1, "triple · slightly_off")
    cli("replay", "bundle", "--impl", "plain").expect(0)


def test_results_of_format_1_render(cli):
    cli("report", FORMAT_1 / "results.json", "--html", "page.html").expect(1, "draft_tokens")
    assert "Heat map" in (cli.folder / "page.html").read_text()


def test_a_recording_of_format_1_is_a_reference(cli):
    shutil.copytree(FORMAT_1 / "recording", cli.folder / "recording")
    assert Recording.read(cli.folder / "recording").manifest.target == "paddle:cpu"
    common = ("run", CLEAR, "--inputs", DATA / "vectors" / CLEAR / "02.npz", "--reference", "recording")
    cli(*common, "--impl", cli.kernel("")).expect(0)


def test_cases_that_a_recording_of_format_1_lacks_are_skipped_and_counted(cli):
    shutil.unpack_archive(FORMAT_1 / "recording-standard.tar.gz", cli.folder)
    common = ("run", CLEAR, "--reference", "recording-standard")
    finished = cli(*common, "--impl", cli.kernel("")).expect(0, "lacks these inputs")
    lacking = {result["case"] for result in finished.having("skip")}
    assert len({result["case"] for result in finished.having("pass")}) == 120
    assert f"({len(lacking)} cases)" in finished.stdout and lacking
    cli(*common, "--impl", cli.kernel("accept_num[64:] = 1", "wrong")).expect(1)
    cli(*common, "--target", "numpy", "--level", "full").expect(2, "level standard")


def test_a_project_of_format_1_still_runs_reports_and_replays(cli):
    shutil.copytree(FORMAT_1 / "project", cli.folder, dirs_exist_ok=True)
    cli("run", "--json", "now.json").expect(1, "KNOWN", "only 64 slots")
    cli("report", "now.json", "--baseline", "results.json", "--only-regressions").expect(0)
    cli("report", "unavailable.json").expect(2, "target paddle:xpu:0 ran no kernel")
    cli("replay", "bundle").expect(1, "halve · acme")


def test_a_config_of_format_1_opens():
    config = read_config(FORMAT_1 / "conformance.toml")
    (implementation,) = config.implementations
    assert (implementation.op, implementation.limits.allow["D"].max, implementation.tolerance["out"].rtol) == (
        "paged_attention",
        256,
        0.01,
    )
    assert config.known_failures[0].reason and config.timeout == 120


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_tensors_and_scalars_survive_a_file_bit_for_bit(tmp_path, dtype):
    array = np.arange(256, dtype=np.uint8).view(dtype).reshape(2, -1).T
    path = tmp_path / "call.safetensors"
    path.write_bytes(to_safetensors("in", {"x": array, "how": "和", "scale": 0.1, "none": None, "empty": array[:0]}))
    inputs, _ = read_call(path, 1 << 20)
    assert same_bits(inputs["x"], array) and inputs["empty"].shape == (0, 2)
    assert (inputs["how"].item(), inputs["scale"].item(), "none" in inputs) == ("和", 0.1, False)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "results.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
