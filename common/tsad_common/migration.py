"""Reading states of format 1, whose networks kept their arrays in flat dictionaries.

A bare state does not say which method made it, so a network is known by the names of its arrays.
Arrays are only renamed and rearranged.
"""

from typing import Any

import numpy as np

Tree = dict[str, Any]

_VACE_LAYERS = "depthwise", "pointwise", "temporal_1", "temporal_2", "temporal_3"
_CYFA_LAYERS = {"conv0": "conv_1", "conv1": "conv_2", "code": "code", "expand": "expand"}


def from_format_1(tree: Any) -> Any:
    """`tree`, with each state of a network that it holds in today's layout."""
    if not isinstance(tree, dict):
        return tree
    if {"network", "patch_rows", "scaling"} <= tree.keys():
        return _vace(tree)
    if {"params", "sls", "relation", "scaling"} <= tree.keys():
        return _oraclead(tree)
    if {"params", "usual_gap", "relation", "scaling"} <= tree.keys():
        return _cyfa(tree)
    return {name: from_format_1(inner) for name, inner in tree.items()}


def _vace(state: Tree) -> Tree:
    old, running = state["network"]["params"], state["network"].get("batch_stats", {})
    names = dict(enumerate(_VACE_LAYERS))
    if old["conv1"].shape[-3] > 1:  # one ordinary convolution stands for the first two
        names = {1: "ordinary", 2: names[2], 3: names[3], 4: names[4]}
    encoder, statistics = {}, {}
    for i, name in names.items():
        kernel = old[f"conv{i}"]
        encoder[name] = {"kernel": kernel if i else kernel.reshape(*kernel.shape[:-2], 1, -1)}
        if f"scale{i}" in old:
            encoder[f"{name}_norm"] = {"scale": old[f"scale{i}"], "bias": old[f"shift{i}"]}
            statistics[f"{name}_norm"] = {"mean": running[f"mean{i}"], "var": running[f"var{i}"]}
    return {name: x for name, x in state.items() if name != "network"} | {
        "params": {"encoder": encoder},
        "collections": {"batch_stats": statistics} if statistics else {},
        "level_filters": old["conv0"],
    }


def _oraclead(state: Tree) -> Tree:
    old, old_decoder = state["params"]["encoder"], state["params"]["decoder"]
    shared, seeds = "identity" in old, np.ndim(state["sls"]) - 2  # vmapped seeds lead every array

    def own(x: Any) -> Any:
        return x.squeeze(seeds) if shared else x

    def lstm(old: Tree) -> Tree:
        joined = {int(name[4:]) + 1: own(x) for name, x in old.items() if name.startswith("lstm")}
        kernels = {f"kernel_{n}": x[..., :-1] for n, x in joined.items()}
        return kernels | {f"bias_{n}": x[..., -1] for n, x in joined.items()}

    attention = {name: {"kernel": old[name]} for name in ("query", "key", "value", "out")}
    for name in ("query", "out"):
        attention[name]["bias"] = old[f"{name}_bias"][..., 0, 0, :]
    channel = {"lstm": lstm(old), "pool": {"kernel": own(old["pool"])}}
    encoder = {"channel": channel, "attention": attention}
    encoder |= {"identity": old["identity"][..., 0]} if shared else {}
    head = {"kernel": own(old_decoder["head"])[..., :-1], "bias": own(old_decoder["head"])[..., -1]}
    decoder = {"channel": {"lstm": lstm(old_decoder), "head": head}}
    return state | {"params": {"encoder": encoder, "decoder": decoder}, "collections": {}}


def _cyfa(state: Tree) -> Tree:
    def layer(old: Tree, name: str) -> Tree:
        return {"kernel": old[name], "bias": old[f"{name}_bias"][..., 0, :]}

    params = {
        part: {new: layer(old, name) for name, new in _CYFA_LAYERS.items() if name in old}
        for part, old in state["params"].items()
    }
    if "gru_state" in (old := state["params"]["encoder"]):
        params["encoder"]["gru"] = {"input": layer(old, "gru_input"), **layer(old, "gru_state")}
    for i in range(2):  # Flax's transposed convolutions read their kernels backwards
        up = layer(state["params"]["decoder"], f"up{i}")
        params["decoder"][f"up_{i + 1}"] = up | {"kernel": np.flip(up["kernel"], -3)}
    return state | {"params": params, "collections": {}}
