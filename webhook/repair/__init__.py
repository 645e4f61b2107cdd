"""`berth repair`: finds the fewest moves that mend shared nodes and oversold NICs, and makes them."""
