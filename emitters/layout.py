"""Straightens the common path, since a branch that is taken costs as much as eight instructions."""

from wavec.machine.ir import Block, Function


def _destination(block: Block) -> Block:
    """Where control really goes, past blocks that only jump."""
    seen = {block}
    while len(block.instructions) == len(block.edges) == 1 and block.edges[0].target not in seen:
        block = block.edges[0].target
        seen.add(block)
    return block


def lay_out_blocks(function: Function) -> None:
    """Drops empty blocks and puts rare ones last. After this, a loop is no longer a run of blocks."""
    for block in function.blocks:
        for edge in block.edges:
            edge.target = _destination(edge.target)
    reached = {function.blocks[0]} | {edge.target for block in function.blocks for edge in block.edges}
    function.blocks = sorted(filter(reached.__contains__, function.blocks), key=lambda block: block.rare)
