"""Imports a model's code in a child, from the sources that were kept for it."""

import os
import sys
from importlib import machinery
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from batchline_workers.python.kept_sources import KeptSources


def model_folder(file: Path) -> Path:
    """In a repository, the file is one level down, in a folder that is named after its version."""
    return file.parent.parent if file.parent.name.isdecimal() else file.parent


def import_model(file: Path, kept_sources: KeptSources) -> ModuleType:
    """Changes how the whole process imports."""
    # A __pycache__ in the model's folder would look like an update.
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    root, loader = model_folder(file), _keeping_loader(kept_sources)
    _load_sources_with(loader, root)
    sys.path += map(str, dict.fromkeys([file.parent, root]))

    # As part of a package, it can use relative imports, and its name hides no other module.
    package = ModuleType(file.parent.name if root != file.parent else "served")
    package.__path__ = [str(file.parent)]
    name = f"{package.__name__}.{file.stem}"
    spec = spec_from_file_location(name, file, loader=loader(name, str(file)))
    assert spec is not None
    assert spec.loader is not None
    module = module_from_spec(spec)
    sys.modules |= {package.__name__: package, name: module}
    spec.loader.exec_module(module)
    return module


def _load_sources_with(loader: type[machinery.SourceFileLoader], root: Path) -> None:
    def finder_for(entry: str) -> machinery.FileFinder:
        folder = Path(entry).absolute()
        if not folder.is_relative_to(root) or not folder.is_dir() or _is_installed(folder):
            raise ImportError("not the model's own code")
        return machinery.FileFinder(
            entry,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (loader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.clear()


def _is_installed(folder: Path) -> bool:
    """A virtual environment, or Python itself, may lie within the model's folder."""
    return "site-packages" in folder.parts or folder.is_relative_to(Path(os.__file__).parent)


def _keeping_loader(kept_sources: KeptSources) -> type[machinery.SourceFileLoader]:
    class KeepingLoader(machinery.SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            return compile(kept_sources.read(Path(self.path)), self.path, "exec", dont_inherit=True)

    return KeepingLoader
