"""Readers and writers of program files."""
