"""From a template to the format that its model writes, with a proof."""
