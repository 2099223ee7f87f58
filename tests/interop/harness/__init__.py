"""Runs servers and client programs for the tests."""
