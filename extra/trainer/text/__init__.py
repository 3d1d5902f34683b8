"""Training on a stream of tokens: its plan, its score, its run and the text that it writes."""
