"""Features that are functions of other features, computed a block at a time and never stored."""

from dataclasses import dataclass

import numpy as np

from counterpoise.arrays import Array
from counterpoise.data.kernel.blocks import combinations

# min(x, k), max(x, k), x > k, (x - a) (z - b), and a linear combination.
CAP, FLOOR, STEP, PRODUCT, INDEX = "cap", "floor", "step", "product", "index"
_BENDS: dict[str, np.ufunc] = {CAP: np.minimum, FLOOR: np.maximum, STEP: np.greater}


@dataclass
class Layer:
    """m functions of one kind, none of which needs another."""

    kind: str
    sources: Array  # their arguments' lines (m, 1 or 2); an index has none
    # Knots (m, 1) or shifts (m, 2). An index has its intercept and slopes on `Additions.indexed`.
    values: Array


@dataclass
class Additions:
    """A program whose lines are first some features, and then each layer's functions in turn."""

    inputs: Array  # features
    indexed: Array  # the features that indices combine
    layers: list[Layer]
    outputs: Array  # lines

    def evaluate(self, features: Array, line_of: Array) -> Array:
        """(outputs, rows), given lines of features (lines, rows) and each feature's line there."""
        line = len(self.inputs)
        lines = np.empty((line + sum(len(own.values) for own in self.layers), features.shape[1]))
        lines[:line] = features[line_of[self.inputs]]
        for layer in self.layers:
            out, values = lines[line : line + len(layer.values)], layer.values
            if layer.kind == INDEX:
                slopes = np.zeros((len(out), len(features)))
                slopes[:, line_of[self.indexed]] = values[:, 1:]
                np.add(combinations(slopes, features), values[:, :1], out=out)
            else:
                lines[:line].take(layer.sources[:, 0], axis=0, out=out, mode="clip")
                if layer.kind == PRODUCT:
                    other = lines[layer.sources[:, 1]]
                    out -= values[:, :1]
                    out *= np.subtract(other, values[:, 1:], out=other)
                else:
                    _BENDS[layer.kind](out, values, out=out)
            line += len(out)
        return np.asarray(lines[self.outputs])
