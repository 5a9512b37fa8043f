"""From flags and silences to incidents, and from those to people."""
