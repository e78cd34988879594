"""The public calls and commands, each beside the stock buffer or the plain code that does the same."""
