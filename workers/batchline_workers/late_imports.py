"""Every worker is imported to learn its suffixes, so what few models need is imported on first use."""

import threading

late_imports = threading.RLock()
"""Held for each such import. Models load on several threads, and Python raises if one of them imports a
package while another imports a module that the package itself imports."""
