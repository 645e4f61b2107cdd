"""The node agent that reports NICs, and can enforce bandwidth on them."""
