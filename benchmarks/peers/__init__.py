"""The servers that Batchline is compared with. The code in `handlers/` runs in their environments."""
