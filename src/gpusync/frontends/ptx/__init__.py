"""Translate PTX to the IR. Start at `module.PtxModule`; `instructions/` has each instruction's meaning."""
