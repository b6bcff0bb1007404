"""Runs every mask and bias of `attn-gym` through `flex_attention`, forward and backward."""

import importlib
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
from torch.nn.attention.flex_attention import create_block_mask

import wavec
from tests.e2e.ops.flex_trials import check_flex
from tests.sweeps.outside import parser_for, run_all
from wavec.integrations import triton

BATCH, HEADS, TOKENS, DIM = 2, 2, 256, 64
SIZES = BATCH, HEADS, 1, TOKENS, TOKENS, DIM


def import_gym(checkout):
    """Only its masks and mods: the package itself imports plotting libraries and CUDA kernels."""
    sys.modules["attn_gym"] = package = ModuleType("attn_gym")
    package.__path__ = [str(checkout / "attn_gym")]
    return importlib.import_module("attn_gym.masks"), importlib.import_module("attn_gym.mods")


def mask_mods(m):
    offsets, sizes = torch.tensor([0, 70, 100, 201, TOKENS]), torch.tensor([64, 50, 64, 33])
    tiles = torch.rand(BATCH, HEADS, 4, 4)
    parents = [-1, *(node // 2 for node in range(TOKENS - 1))]
    return {
        "causal": m.causal_mask,
        "batchify": m.batchify_mask_mod(m.causal_mask, 100),
        "block_diffusion": m.generate_block_diffusion_mask(TOKENS // 2, 12),
        "dilated_sliding_window": m.generate_dilated_sliding_window(50, 3),
        "documents": m.generate_doc_mask_mod(m.causal_mask, offsets),
        "packed_causal_documents": m.generate_packed_causal_doc_mask_mod(offsets),
        "flamingo": m.generate_vision_cross_attention_mask_mod(
            torch.tensor([[5, 90], [90, 250]]), TOKENS // 2
        ),
        "global_sliding_window": m.generate_global_sliding_window(20, torch.rand(TOKENS) < 0.02),
        "jetspec_tree": m.generate_jetspec_tree_causal_mask_mod(
            40, m.build_tree_ancestor_matrix(parents, "cpu")
        ),
        "jetspec_training": m.generate_jetspec_training_mask_mod(40, 24),
        "natten": m.generate_natten(16, 16, 5, 5),
        "tiled_natten": m.generate_tiled_natten(16, 16, 5, 5, 4, 4),
        "morton_natten": m.generate_morton_natten(16, 16, 5, 5),
        "prefix_lm": m.generate_prefix_lm_mask(70),
        "shared_prefix": m.generate_shared_prefix_mask_mod(offsets, torch.tensor([0, 0, 0, 3])),
        "sliding_window": m.generate_sliding_window(50),
        "sta_2d": m.generate_sta_mask_mod_2d((12, 20), (12, 12), (4, 4), 16),
        "sta_3d": m.generate_sta_mask_mod_3d((6, 6, 6), (2, 6, 2), (2, 2, 2), 30),
        "svg_spatial": m.generate_spatial_head_mask_mod(16, 6, 40, 2, True, 16),
        "svg_temporal": m.generate_temporal_head_mask_mod(16, 6, 40),
        "vsa": m.generate_vsa_mask_mod(tiles.topk(2).indices, 64, sizes),
        "vsa_block_map": m.vsa.generate_vsa_block_map_mask_mod(tiles < 0.5, 64, sizes),
    }


def block_masks(m):
    chosen = torch.rand(BATCH, HEADS, 4, 4).topk(2).indices
    return {
        "vsa_block_mask": m.create_vsa_block_mask(chosen, 64, 4, torch.tensor([64, 50, 64, 33])),
        "fast_causal_block_mask": m.causal.create_causal_block_mask_fast(None, None, TOKENS, TOKENS, "cpu"),
        **{
            name: create_block_mask(mod, BATCH, HEADS, TOKENS, TOKENS, "cpu", (64, 128)[index % 2])
            for index, (name, mod) in enumerate(mask_mods(m).items())
        },
    }


def score_mods(m):
    """Each with the tensors that it learns."""
    edges = torch.rand(BATCH, TOKENS, TOKENS) < 0.02
    paths = m.shortest_path_edge_types(edges, torch.randint(3, edges.shape), 3)
    spatial, by_edge = (torch.randn(HEADS, *shape, requires_grad=True) for shape in ((6,), (3, 3)))
    rope = [torch.randn(BATCH, heads, TOKENS, 16, requires_grad=True) for heads in (HEADS, 1)]
    return {
        "activation": (m.generate_activation_score_mod(), ()),
        "alibi": (m.generate_alibi_bias(HEADS), ()),
        "graphormer_spatial": (
            m.generate_graphormer_spatial_bias(spatial, m.shortest_path_distances(edges, 4)),
            [spatial],
        ),
        "graphormer_edges": (m.generate_graphormer_edge_bias(by_edge, *paths), [by_edge]),
        "mla_rope": (m.generate_mla_rope_score_mod(*rope, HEADS, 0.25), rope),
        "sandwich": (m.generate_sandwich_bias(HEADS, TOKENS), ()),
        "softcap": (m.generate_tanh_softcap(3), ()),
        "approximate_softcap": (m.generate_tanh_softcap(3, approx=True), ()),
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("checkout", type=Path, help="of attention-gym, or the folder that holds `attn_gym`")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with triton.use(arguments.target):  # its soft cap imports Inductor, which asks for Triton's driver
        masks, mods = import_gym(arguments.checkout)
    cases = [(name, partial(check_flex, None, mask, (), SIZES)) for name, mask in block_masks(masks).items()]
    cases += [
        (name, partial(check_flex, mod, None, learned, SIZES))
        for name, (mod, learned) in score_mods(mods).items()
    ]
    with wavec.use(arguments.backend, arguments.target):
        return run_all(cases, arguments.k)


if __name__ == "__main__":
    sys.exit(main())
