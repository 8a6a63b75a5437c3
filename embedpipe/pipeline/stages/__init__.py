"""One module for each kind of node. The runner imports a module only to build its node."""
