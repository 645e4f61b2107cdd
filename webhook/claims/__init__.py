"""The claim protocol: reserve room on a node, release it, and collect what is left behind. See docs/protocol.md."""
