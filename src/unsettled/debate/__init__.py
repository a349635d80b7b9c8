"""Debate before a judge: the protocol, a plan of its bill, and a report of what it really cost."""
