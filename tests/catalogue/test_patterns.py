"""Each of the seven pattern ops, from a faulty kernel to a shrunk bundle, a replay and a file of inputs."""

import pytest

from tests.support import CORPUS

FAULTS = {
    "rebuild_padding": "decode_assumed_one_row",
    "moe_topk_select": "ids_sorted_without_weights",
    "recycle_blocks": "stopped_slot_served",
    "copy_blocks": "last_layer_group_dropped",
    "quantize_int4": "low_half_borrows",
    "top_p_sampling": "stream_per_lane",
    "cross_entropy": "upstream_read_as_scalar",
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_failure_is_shrunk_bundled_and_replayed(cli, name):
    kernel = f"{CORPUS}/{name}/faulty.py:{FAULTS[name]}"
    options = ("--target", "torch:cpu", "--level", "quick", "--fail-fast", "--in-process")
    bundle = cli("run", name, "--impl", kernel, *options).expect(1, "Shrunk to").having("fail")[0]["bundle"]
    cli("replay", bundle).expect(1)
    both = ("--impl", "torch", "--impl", "reference", "--target", "torch:cpu", "--target", "numpy", "--in-process")
    finished = cli("run", name, *both, "--inputs", bundle, "--inputs", f"{bundle}/inputs.safetensors").expect(0)
    assert len({(each["impl"], each["case"]) for each in finished.having("pass")}) == 4


def test_list_shows_a_signature_and_with_ops_only_those(cli):
    cli("list", "copy_blocks", "quantize_int4").expect(0, "a list of L of float16", "int4 [N, K], packed into uint8")
    assert "copy_blocks" not in cli("list", "--ops", CORPUS / "moe_sum/op.py").expect(0, "moe_sum").stdout
