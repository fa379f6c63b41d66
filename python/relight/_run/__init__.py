"""Run, save and load, with their options and reports."""
