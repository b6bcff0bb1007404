"""Loading and launching code objects. Nothing here imports the compiler."""
