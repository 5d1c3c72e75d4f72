"""The plugins that are installed as packages."""

from importlib.metadata import EntryPoints, entry_points


def installed_plugins() -> EntryPoints:
    """Each names a package of YAML files."""
    return entry_points(group="cl_bench.configs")
