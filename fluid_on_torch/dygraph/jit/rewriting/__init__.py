"""Rewriting a function's source so that its control flow becomes calls, which `converters` answers.

Each pass handles one construct. The new code keeps the user's file name and line numbers.
"""
