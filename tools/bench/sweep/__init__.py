"""Every public call and command, beside the stock buffer or the plain code that does the same."""
