"""Lets conda-forge's libhwy load beside an old libgcc_s.

On x86-64 it imports a conversion of float16 that came with GCC 12. Only Highway's printing of vectors calls
that, and Castiron prints none. So the import becomes weak and loses its version.
"""

import sys
from pathlib import Path

import lief

NEW_VERSION = "GCC_12.0.0"


def main() -> None:
    path = Path(sys.argv[1]).resolve()
    library = lief.ELF.parse(path)
    for symbol in library.imported_symbols:
        version = symbol.symbol_version
        if version and version.has_auxiliary_version and version.symbol_version_auxiliary.name == NEW_VERSION:
            symbol.binding = lief.ELF.Symbol.BINDING.WEAK
            version.as_global()
    library.find_version_requirement("libgcc_s.so.1").remove_aux_requirement(NEW_VERSION)
    # The file is a hard link into micromamba's cache, which must stay as it is.
    path.unlink()
    library.write(path)
    path.chmod(0o755)


if __name__ == "__main__":
    main()
