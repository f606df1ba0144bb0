"""Requests and replies, and how calls are retried, split and pipelined, on any transport."""
