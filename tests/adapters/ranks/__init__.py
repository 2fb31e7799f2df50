"""Tests that run on one process, and again on two from test_two_processes.py."""
