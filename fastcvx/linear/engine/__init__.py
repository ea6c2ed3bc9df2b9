"""From rows, a loss and a penalty to optimal weights and their proof."""
