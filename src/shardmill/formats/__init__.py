"""One module a trainer's format, its reader beside its writer."""
