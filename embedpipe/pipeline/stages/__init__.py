"""The functions that build nodes. The runner imports a module only when it builds one of its steps."""
