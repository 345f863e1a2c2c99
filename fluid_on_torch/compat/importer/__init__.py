"""`import paddle`: the import hook, the facade modules, and their table."""
