"""Parting equal labels exactly, by colouring the edges of a bipartite graph (Kőnig, 1916)."""

from __future__ import annotations

import numpy as np

from ...core.arrays import Indices


def recolour(rows: Indices, labels: Indices, colours: Indices, count: int) -> Indices:
    """New ``colours``, below ``count``, so that no two items of a row or of a label have the same.

    The given colours must already differ within each row, and most of them stay. It always
    succeeds if no label has more than ``count`` items.
    """
    ends = rows.tolist(), labels.tolist()
    colour_of = colours.tolist()
    # For rows and for labels: the item that has a given colour there.
    holders: tuple[dict[tuple[int, int], int], ...] = {}, {}

    def paint(item: int, colour: int) -> None:
        colour_of[item] = colour
        for side in 0, 1:
            holders[side][ends[side][item], colour] = item

    def free_colour(side: int, item: int) -> int:
        """The one nearest to the item's own, which matters where steps are sorted."""
        own = colour_of[item]
        nearby = (own + sign * distance for distance in range(count) for sign in (1, -1))
        taken = holders[side]
        return next(c for c in nearby if 0 <= c < count and (ends[side][item], c) not in taken)

    waiting = []
    for item, colour in enumerate(colours.tolist()):
        if (ends[1][item], colour) in holders[1]:
            waiting.append(item)
        else:
            paint(item, colour)

    for item in waiting:
        # The row lacks one colour, and the label another. From the label, follow the path of items
        # that have these two in turn. Exchanging them along it frees the first at the label too.
        pair = free_colour(0, item), free_colour(1, item)
        path: list[int] = []
        latest = item
        while True:
            side = 1 - len(path) % 2
            key = ends[side][latest], pair[len(path) % 2]
            if key not in holders[side]:
                break
            latest = holders[side][key]
            path.append(latest)
        for other in path:
            for side in 0, 1:
                del holders[side][ends[side][other], colour_of[other]]
        for number, other in enumerate(path):
            paint(other, pair[1 - number % 2])
        paint(item, pair[0])
    return np.array(colour_of, np.int64)
