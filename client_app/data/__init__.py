"""A node's examples, from its files to the arrays and statistics that it answers with."""
