"""CompiledProgram, and steps over several places or ranks."""
