"""Read PTX into the IR. `module.Module` is the way in; `instructions/` says what each instruction means."""
